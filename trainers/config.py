"""Typed configs: a dataclass, filled from YAML files and then from the command line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import yaml
from jsonargparse import ArgumentError, ArgumentParser


@dataclass(kw_only=True)
class Config:
    """What every trainer takes. `out` is the run's folder, and `device` is "cpu" or "cuda"."""

    out: Path
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        _check_device(self.device)


Kind = TypeVar("Kind", bound=Config)

# The lines of the parser's errors that describe the parser and not the mistake.
_NOISE = re.compile(
    r"Does not validate|Subtypes:|Errors:|Given value|Problem with given class_path|"
    r"Expected a <class 'NoneType'>"
)


def parse(kind: type[Kind], args: Sequence[str] | None = None) -> tuple[Kind, dict[str, Any]]:
    """The config that `args` describe, and the same as plain values with every default filled in.

    Later arguments override earlier ones. A mistake is a one-line `ValueError`.
    """
    parser = ArgumentParser(description=kind.__doc__, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config", help="a YAML file; later options override it")
    parser.add_class_arguments(kind)
    with _one_line_errors():
        parsed = parser.parse_args(args)
        resolved = yaml.safe_load(parser.dump(parsed, skip_unset=False))
        values = parser.instantiate(parsed)
    return kind(**{key: values[key] for key in resolved}), resolved


def check_arguments(kind: type, cells: Sequence[Mapping[str, Any]]) -> None:
    """Refuse a set of arguments that the class does not take, by their names or their types."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind)
    with _one_line_errors(f"{kind.__name__}: "):
        for cell in cells:
            parser.parse_object(dict(cell))


def require_positive(**values: float | None) -> None:
    """Refuse a setting that is given and not above 0."""
    for key, value in values.items():
        if value is not None and not value > 0:
            raise ValueError(f"{key} must be positive, not {value}")


def _check_device(name: str) -> None:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"device must be cpu, cuda or cuda:INDEX, not {name!r}")
    gpus = torch.cuda.device_count()
    if name != "cpu" and (torch.device(name).index or 0) >= gpus:
        raise ValueError(f"device {name} is missing: torch sees {gpus} GPUs. Use --device cpu")


@contextmanager
def _one_line_errors(prefix: str = "") -> Iterator[None]:
    try:
        yield
    # A wrong class path gives the last two.
    except (ArgumentError, TypeError, ValueError, ImportError, AttributeError) as error:
        lines = (line.strip().removeprefix("- ") for line in str(error).splitlines())
        raise ValueError(prefix + " ".join(x for x in lines if not _NOISE.match(x))) from None
