"""Time the product and mabwiser on one bandit job, one at a time."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..process import PEERS_PYTHON, ROOT
from . import product
from .timing import Pace

RUNS = 8
GROWTH = 1.2  # that of `Greedy`'s schedule
POLICIES, THREADS = ("LinUCB", "LinGreedy"), (1, 2)


@dataclass(frozen=True)
class BanditJob:
    rounds: int

    @property
    def name(self) -> str:
        return f"bandit {self.rounds} rounds"


@dataclass(frozen=True)
class Lap:
    """One way of playing. The product's have a `target`, which is a multiple of the peer's rate."""

    method: str
    use: str
    pace: Pace
    shared: bool = False
    target: float | None = None


@dataclass
class BanditResult:
    job: str
    own: list[Lap]
    peers: list[Lap] = field(default_factory=list)  # updated after every round
    batched: list[Lap] = field(default_factory=list)  # updated only as often as the product
    version: str = "missing"

    @property
    def fastest_peer(self) -> Lap | None:
        return max(self.peers, key=lambda lap: lap.pace.rate, default=None)


BANDIT_JOBS = [BanditJob(2000), BanditJob(20_000)]


def race_bandits(job: BanditJob, seed: int, with_peer: bool) -> BanditResult:
    own = [lap for shared in (False, True) for lap in _own_laps(shared, job.rounds, seed)]
    result = BanditResult(job.name, own)
    if with_peer and PEERS_PYTHON.exists():
        with TemporaryDirectory() as folder:
            file = Path(folder) / "rounds.npz"
            contexts, means, rewards = product.draws(False, job.rounds, seed)
            np.savez(file, contexts=contexts[:, 0], means=means, rewards=rewards)
            _add_peers(result, file)
    return result


def _own_laps(shared: bool, rounds: int, seed: int) -> list[Lap]:
    product.simulated(shared, min(rounds, 200), seed, 1)  # loads the kernels
    paces = [
        ("simulation, 1 run", product.simulated(shared, rounds, seed, 1), 50),
        (f"simulation, {RUNS} runs at once", product.simulated(shared, rounds, seed, RUNS), 50),
        ("live, choose + update", product.live(shared, rounds, seed), 5),
    ]
    return [Lap("torchstruct Greedy", use, pace, shared, target) for use, pace, target in paces]


def _add_peers(result: BanditResult, file: Path) -> None:
    uses = [
        (result.peers, 1, "predict + partial_fit"),
        (result.batched, GROWTH, f"the same, in batches that grow the history {GROWTH}×"),
    ]
    for laps, growth, use in uses:
        for policy in POLICIES:
            for threads in THREADS:
                if (reply := _ask(file, policy, growth, threads)) is None:
                    return
                result.version = reply["version"]
                laps.append(Lap(f"mabwiser {policy}, {threads=}", use, Pace(**reply["pace"])))
                print(f"  {laps[-1].method}: {laps[-1].pace.rate:,.0f} rounds/s", file=sys.stderr)


def _ask(file: Path, policy: str, growth: float, threads: int) -> dict | None:
    command = [str(PEERS_PYTHON), "-m", "benchmarks.bandits.peer", str(file), policy, str(growth)]
    variables = os.environ | dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads)
    )
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))
