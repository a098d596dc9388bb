"""Files of tensors and JSON: safetensors, with a kind, a format version and a checksum."""

import json
import os
import uuid
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

File = str | os.PathLike[str]

_HEADER, _CHECKSUM = "torchstruct", "crc32"


def write(file: File, kind: str, version: int, tensors: dict[str, Tensor], details: Any) -> None:
    """Save tensors and JSON `details`. A reader sees the old file or the new, never a part."""
    # Copies, since safetensors refuses tensors that share memory.
    tensors = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    header = json.dumps({"kind": kind, "version": version, "details": details}, default=_plain)
    target = Path(file).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {file}: there is no folder {target.parent}")
    try:
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        save_file(tensors, draft, {_HEADER: header, _CHECKSUM: _checksum(header, tensors)})
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.chmod(mode)  # safetensors makes its files private.
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(file: File, kind: str, version: int) -> tuple[dict[str, Tensor], Any]:
    """The tensors, on the CPU, and the details of a file of this kind, up to this version."""
    try:
        with safe_open(file, "pt") as stored:
            metadata, tensors = stored.metadata() or {}, {}
            for name in stored.keys():  # noqa: SIM118
                tensors[name] = stored.get_tensor(name).clone()  # Lets go of the mapped file.
    except SafetensorError as error:
        raise ValueError(f"{file} is damaged, or was not saved by torchstruct: {error}") from None
    if _HEADER not in metadata:
        raise ValueError(f"{file} was not saved by torchstruct")
    if metadata.get(_CHECKSUM) != _checksum(metadata[_HEADER], tensors):
        raise ValueError(f"{file} is damaged: its contents do not match its checksum")
    header = json.loads(metadata[_HEADER])
    if header["kind"] != kind:
        raise ValueError(f"{file} holds a {header['kind']}, not a {kind}")
    if header["version"] > version:
        raise ValueError(
            f"{file} has format version {header['version']}, and this release reads up to "
            f"{version}; upgrade torchstruct"
        )
    return tensors, header["details"]


def _plain(value: Any) -> Any:
    """A NumPy or torch number as JSON takes it."""
    return value.tolist()


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    """Of the header, and of each tensor's name, shape and bytes. Every version must keep it."""
    total = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(json.dumps([name, list(tensor.shape)]).encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
