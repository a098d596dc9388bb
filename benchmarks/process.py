"""Start a worker, ask it for solves, and stop it."""

import json
import select
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .contenders import PRODUCT, Method
from .families import PATIENCE, Family

ROOT = Path(__file__).resolve().parent.parent
PEERS_PYTHON = ROOT / ".venv-peers/bin/python"

Ask = Callable[[Any, float], dict[str, Any]]  # a request and a time limit, to the reply


class NoAnswer(Exception):
    """Why a worker gave no answer, in words for the report."""


def command(method: Method) -> list[str]:
    if method.solve is None:
        return ["Rscript", f"benchmarks/{method.contender}.R"]
    python = sys.executable if method is PRODUCT else str(PEERS_PYTHON)
    return [python, "-m", "benchmarks.worker"]


@contextmanager
def worker(method: Method, family: Family, folder: Path) -> Iterator[tuple[str, Ask]]:
    """Yield the contender's version, and a function that puts a request to it."""
    arguments, log = [*command(method), str(folder), family.name, method.name], folder / "log"
    try:
        with log.open("w") as errors:
            pipe = subprocess.PIPE
            process = subprocess.Popen(arguments, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=errors)
    except FileNotFoundError:
        raise NoAnswer("missing") from None

    def receive(limit: float) -> dict[str, Any]:
        assert process.stdout is not None
        if not select.select([process.stdout], [], [], limit)[0]:
            raise NoAnswer(f"> {limit:.3g} s")
        if not (line := process.stdout.readline()):
            print(log.read_text(), file=sys.stderr)
            raise NoAnswer(f"failed with status {process.wait()}")
        return json.loads(line)

    def ask(request: Any, limit: float) -> dict[str, Any]:
        assert process.stdin is not None
        process.stdin.write(f"{json.dumps(request)}\n".encode())
        process.stdin.flush()
        return receive(limit)

    with process:
        try:
            if "missing" in (greeting := receive(PATIENCE)):
                raise NoAnswer("missing")
            yield greeting["version"], ask
        finally:
            process.kill()
