"""One job of a bandit study: play a policy in a batch of runs, and read off its curves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from models.bandits import Problem
from torchstruct import bandits
from trainers.grid import Cell, Job, cells_of
from trainers.sweep import Axes

#: The axes of a cell that describe the policy. The rest are the problem's arguments.
PLAYER = ("policy", "options")


@dataclass
class Plays:
    """`rounds` rounds of a problem. `tuning` has a grid of options for some of the policies."""

    kind: type[Problem]
    rounds: int
    tuning: Mapping[str, Axes]

    def __call__(self, job: Job) -> pd.DataFrame:
        played = bandits.simulate(*self.build(job.cell, job.seeds, job.device), self.rounds)
        marks = torch.tensor(checkpoints(self.rounds), device=job.device)
        columns = {
            "repeat": marks.new_tensor(job.repeats)[:, None],
            "round": marks,
            "regret": played.cumulative_regret[:, marks - 1],
            "error": _latest(played.error, played.refits, marks),
            "eigenvalue": _latest(played.eigenvalue, played.refits, marks),
            "since": settled_from(played.policy, self.rounds)[:, None],
        }
        values = torch.broadcast_tensors(*columns.values())
        return pd.DataFrame({k: v.flatten().tolist() for k, v in zip(columns, values, strict=True)})

    def options(self, policy: str) -> dict[str, dict[str, Any]]:
        """Each set of options to try, by its description."""
        return {
            ", ".join(f"{key}={value}" for key, value in each.items()) or "defaults": each
            for each in cells_of(self.tuning.get(policy, {}))
        }

    def build(
        self, cell: Cell, seeds: Sequence[int], device: str
    ) -> tuple[bandits.Policy, bandits.Environment]:
        problem, name = self.kind(**arguments(cell)), cell["policy"]
        environment = problem.environment(seeds, device)
        known = problem.policies(environment)
        if unknown := {name, *self.tuning} - set(known):
            raise ValueError(f"{problem} has no policy {unknown}, only {list(known)}")
        try:
            return known[name](seed=seeds[0], **self.options(name)[cell["options"]]), environment
        except TypeError as error:
            raise ValueError(f"{name} cannot take {cell['options']}: {error}") from None


def arguments(cell: Cell) -> Cell:
    """The part of a cell that describes the problem."""
    return {axis: value for axis, value in cell.items() if axis not in PLAYER}


def checkpoints(rounds: int) -> list[int]:
    """The powers of √2 from 8, to the nearest round, and the last round."""
    return sorted(
        {round(2 ** (k / 2)) for k in range(6, int(2 * math.log2(rounds)) + 1)} | {rounds}
    )


def settled_from(policy: bandits.Policy, rounds: int) -> Tensor:
    """For each run, the round from which a slope is measured, or `rounds` + 1 if it never comes.

    That is the end of `Greedy`'s warm-up. For Algorithms 2 and 3, it is when every parameter has
    been fitted to an episode of more than 2p rows, since the Puffer transform amplifies the noise
    of shorter ones.
    """
    actions, p = policy.log.actions, policy.log.contexts.shape[-1]
    if isinstance(policy, bandits.HighDimensionalGreedy):
        pulls = 2 * _first_above(2 * p, policy.warm_up) - policy.warm_up
        each_arm = torch.nn.functional.one_hot(actions, policy.parameters).cumsum(1)
        return (each_arm.amin(-1) < pulls).sum(-1) + 1
    start = 1
    if isinstance(policy, bandits.StructuredGreedy):
        start = 2 * _first_above(2 * p, 1)
    elif isinstance(policy, bandits.Greedy):
        start = policy.warm_up * policy.parameters
    return torch.full_like(actions[:, 0], min(start, rounds + 1))


def _first_above(rows: int, first: int) -> int:
    """The first of the doubling episodes' lengths to exceed `rows`."""
    return first << (rows // first).bit_length()


def _latest(values: Tensor, refits: Tensor, marks: Tensor) -> Tensor:
    """At each mark, the value at the last recorded refit, or NaN before the first."""
    padded = torch.nn.functional.pad(values, (1, 0), value=math.nan)
    return padded[:, torch.searchsorted(refits, marks, right=True)]
