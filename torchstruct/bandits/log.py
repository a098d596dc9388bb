"""The observations of a batch of runs, and the rows that belong to each parameter."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Observations(NamedTuple):
    """Rounds of shape (runs, rounds), with the chosen arms' contexts (runs, rounds, p)."""

    contexts: Tensor
    actions: Tensor
    rewards: Tensor
    propensities: Tensor

    @property
    def rounds(self) -> int:
        return self.actions.shape[1]

    def between(self, start: int, stop: int) -> "Observations":
        if start == 0 and stop >= self.rounds:
            return self
        return Observations(*(part[:, start:stop] for part in self))


class Designs(NamedTuple):
    """The rows of some parameters: X (batch, n, p) and y, padded with rows of weight 0."""

    #: The run and the parameter of each member of the batch, as an index.
    members: tuple[Tensor, Tensor]
    X: Tensor
    y: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Log:
    """What each run chose and got, with the axes (runs, rounds). Unknown propensities are NaN."""

    #: It has room to spare, which the logs that this one is extended to will fill.
    _storage: Observations
    rounds: int = 0

    @classmethod
    def empty(cls, runs: int, features: int, device: torch.device) -> "Log":
        contexts = torch.empty(runs, 0, features, dtype=torch.float64, device=device)
        numbers = contexts[..., 0]
        return cls(Observations(contexts, numbers.long(), numbers, numbers))

    def __repr__(self) -> str:
        runs, rounds, features = self.contexts.shape
        return f"Log({runs=}, {rounds=}, {features=})"

    @property
    def features(self) -> int:
        return self._storage.contexts.shape[-1]

    @property
    def observations(self) -> Observations:
        return self._storage.between(0, self.rounds)

    @property
    def contexts(self) -> Tensor:
        """The chosen arms' contexts, of shape (runs, rounds, p)."""
        return self._storage.contexts[:, : self.rounds]

    @property
    def actions(self) -> Tensor:
        return self._storage.actions[:, : self.rounds]

    @property
    def rewards(self) -> Tensor:
        return self._storage.rewards[:, : self.rounds]

    @property
    def propensities(self) -> Tensor:
        return self._storage.propensities[:, : self.rounds]

    def reserved(self, rounds: int) -> "Log":
        """The same observations in new storage, with room for `rounds` in all."""
        with torch.inference_mode(False):  # Later rounds may be written outside that mode.
            room = (old.new_empty(len(old), rounds, *old.shape[2:]) for old in self._storage)
            return Log(Observations(*room)).extended(self.observations)

    def extended(self, new: Observations) -> "Log":
        """The log with these rounds added, at a constant cost a round. This one stays valid."""
        rounds, room = self.rounds + new.rounds, self._storage.rounds
        storage = (self if rounds <= room else self.reserved(max(rounds, 2 * room)))._storage
        for stored, part in zip(storage, new, strict=True):
            stored.narrow(1, self.rounds, new.rounds).copy_(part)
        return Log(storage, rounds)

    def counts(self, parameters: int) -> Tensor:
        """The rows of each parameter, of shape (runs, parameters): all, or those of each arm."""
        return count_rows(self.actions, parameters)

    def designs(self, sizes: Tensor, spread: bool = False) -> Iterator[Designs]:
        """Each parameter's last `sizes` rows, or as many `spread` evenly over all of its rows.

        `sizes` is (runs, parameters), and 0 leaves a parameter out. A batch has sizes within a
        factor of two, so that padding never takes more than the rows do.
        """
        octaves = sizes.double().log2().ceil()
        for octave in octaves[sizes > 0].unique():
            runs, parameters = (octaves == octave).nonzero(as_tuple=True)
            owned = owners(self.actions[runs], sizes.shape[1]) == parameters[:, None]
            rows, weights = _pick(owned, sizes[runs, parameters, None], spread)
            places = rows + runs[:, None] * self._storage.rounds
            X = self._storage.contexts.flatten(0, 1).index_select(0, places.flatten())
            X, y = X.unflatten(0, rows.shape), self._storage.rewards.take(places)
            yield Designs((runs, parameters), X, y, weights)


def owners(actions: Tensor, parameters: int) -> Tensor:
    """The parameter that each action tells of: the arm's own, or the only one."""
    return actions if parameters > 1 else torch.zeros_like(actions)


def count_rows(actions: Tensor, parameters: int) -> Tensor:
    """How many of the actions (runs, rounds) tell of each parameter."""
    counts = actions.new_zeros(len(actions), parameters)
    return counts.scatter_add_(1, owners(actions, parameters), torch.ones_like(actions))


def _pick(owned: Tensor, sizes: Tensor, spread: bool) -> tuple[Tensor, Tensor]:
    """The places of `sizes` of the owned rows, and weights of 0 where the last is repeated."""
    ranks = owned.cumsum(-1)
    total, steps = ranks[:, -1:], torch.arange(1, int(sizes.max()) + 1, device=owned.device)
    wanted = steps * total // sizes if spread else total - sizes + steps
    return torch.searchsorted(ranks, wanted.minimum(total)), (steps <= sizes).double()
