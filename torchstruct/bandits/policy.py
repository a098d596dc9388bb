"""What every policy does: decide, learn, and be saved, for one live run or a batch of runs."""

import copy
import inspect
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchstruct.bandits.inputs import as_floats, as_number, as_outcomes, require_finite
from torchstruct.bandits.log import Log, Observations
from torchstruct.bandits.scores import chosen, draw, even
from torchstruct.bandits.streams import Stream, uniform
from torchstruct.norms.arguments import as_count
from torchstruct.numerics import storage
from torchstruct.solvers.loop import warn_caller

_KIND, _VERSION = "bandit policy", 1


class Decision(NamedTuple):
    """The arm drawn, the probability that it had, and that of every arm on the last axis."""

    action: Tensor
    propensity: Tensor
    probabilities: Tensor


class Policy(ABC):
    """Chooses among arms from their contexts, and learns from the rewards.

    With `shared`, all arms have one parameter, and their number may change between rounds.
    Otherwise each has its own. A share `epsilon` of the choices is uniform. The first contexts
    fix the device and the number of features. What a policy has learnt depends only on its
    settings and its `log`, however that was cut into updates.
    """

    #: The estimates, of shape (runs, parameters, p), if the policy has any.
    _coef: Tensor | None = None

    def __init__(self, shared: bool, epsilon: float, seed: int) -> None:
        self.shared, self.epsilon = shared, as_number(epsilon, "epsilon", 1)
        self.seed = as_count(seed, "seed", 0)
        #: The axis of runs that all inputs and results start with, or none in live use.
        self.runs: tuple[int, ...] = ()
        #: The number of parameters, or 0 before the first contexts.
        self.parameters = 0
        self.log = Log.empty(1, 1, torch.device("cpu"))
        #: How many random draws are spent. It never lags behind the log.
        self._turn = 0

    def __repr__(self) -> str:
        names = inspect.signature(type(self)).parameters
        settings = (f"{name}={getattr(self, name)!r}" for name in names if hasattr(self, name))
        return f"{type(self).__name__}({', '.join(settings)})"

    @property
    def coef(self) -> Tensor | None:
        """The estimate: (p,) if it is shared, or else (arms, p)."""
        if self._coef is None:
            return None
        coef = self._coef if self.runs else self._coef[0]
        return (coef.squeeze(-2) if self.shared else coef).clone()

    def probabilities(self, contexts: Any) -> Tensor:
        """Each arm's chance in contexts (arms, p) or (n, arms, p), without making a decision."""
        offered, shape = self._offered(contexts)
        return self._mixed(offered).reshape(*shape, -1)

    def choose(self, contexts: Any) -> Decision:
        """Draw an arm for contexts (arms, p), or one for each of a batch (n, arms, p)."""
        offered, shape = self._offered(contexts)
        action, propensity, probabilities = self.propose(offered)
        self.spend(action.shape[1])
        return Decision(action.view(shape), propensity.view(shape), probabilities.view(*shape, -1))

    def update(self, contexts: Any, action: Any, reward: Any, propensity: Any = None) -> None:
        """Learn from one round or a batch, at any time after the choice and in any order.

        The contexts are those of all arms, as for `choose`. An error leaves the policy unchanged.
        """
        with _Undo(self):
            offered, shape = self._offered(contexts)
            outcomes = self._outcomes(action, reward, propensity, offered.shape[2], shape)
            self.observe(Observations(chosen(offered, outcomes[0]), *outcomes))

    def warm_start(
        self, contexts: Any, action: Any, reward: Any, propensity: Any = None, arms: Any = None
    ) -> Self:
        """Learn from a log that has only the chosen arms' contexts, of shape (n, p).

        With one parameter per arm, a policy that has seen no contexts needs the number of `arms`.
        """
        with _Undo(self):
            rows = self._contexts(contexts, "(n, p)", (2,), "row")
            if arms is None and not (self.shared or self.parameters):
                raise ValueError("pass arms=, since each arm has a parameter of its own")
            arms = None if arms is None else as_count(arms, "arms")
            self._admit(rows, arms or self.parameters)
            arms = arms if self.shared else self.parameters
            outcomes = self._outcomes(action, reward, propensity, arms, rows.shape[:-1])
            self.observe(Observations(rows.reshape(*outcomes[0].shape, -1), *outcomes))
        return self

    def save(self, file: storage.File) -> None:
        """Write the log and the place in the random stream, as one safetensors file."""
        if self.runs:
            raise ValueError("only a live policy can be saved, and this one has an axis of runs")
        tensors = {name: part[0] for name, part in self.log.observations._asdict().items()}
        details = {"parameters": self.parameters, "shared": self.shared, "turn": self._turn}
        storage.write(file, _KIND, _VERSION, tensors, details)

    def load(self, file: storage.File, device: torch.device | str = "cpu") -> Self:
        """Resume in a new policy. With the saved one's settings, it makes the same decisions."""
        tensors, details = storage.read(file, _KIND, _VERSION)
        if self.log.rounds or self.runs:
            raise ValueError("this policy has observations, which would be lost; load a new one")
        if details["shared"] != self.shared:
            raise ValueError(f"{file} was saved with shared={details['shared']}; use the same")
        with _Undo(self):
            saved = Observations(**{name: part[None].to(device) for name, part in tensors.items()})
            if details["parameters"]:
                self._admit(saved.contexts, details["parameters"])
                self._check_rewards(saved.rewards)
                self.observe(saved)
            self._turn = details["turn"]
        return self

    # The runner's side, which has the axes (runs, rounds) and checks nothing.

    def in_runs(self, runs: int, arms: int, like: Tensor, rounds: int) -> Self:
        """Independent copies that know what this one does, for `rounds` more like these."""
        if self.runs:
            raise ValueError("this policy is the result of a simulation; pass a new or live one")
        copies = copy.copy(self)
        if self.parameters:
            self._admit(like, arms)
        copies.runs, copies.parameters = (runs,), 0
        copies._admit(like, arms)
        copies.log = copies.log.reserved(self.log.rounds + rounds)
        known = (x.to(like.device).expand(runs, *x.shape[1:]) for x in self.log.observations)
        copies.observe(Observations(*known))
        copies._turn = self._turn
        return copies

    def propose(self, contexts: Tensor) -> Decision:
        """The decisions of the next rounds, keeping the arms' axis. No draw is spent."""
        probabilities = self._mixed(contexts)
        action = draw(probabilities, self._draws(self._turn, contexts.shape[1]))
        return Decision(action, probabilities.gather(-1, action), probabilities)

    def spend(self, rounds: int) -> None:
        """Move on in the random stream, past decisions that were carried out."""
        self._turn += rounds

    def observe(self, new: Observations) -> bool:
        """Add these rounds, stopping to learn wherever a refit is due. True if there was one."""
        done, refitted = 0, False
        while done < new.rounds:
            ahead = new.between(done, done + self.lookahead())
            ahead = ahead.between(0, self.steady(ahead.actions))
            self.log = self.log.extended(ahead)
            refitted |= self._learn(ahead)
            done += ahead.rounds
        self._turn = max(self._turn, self.log.rounds)
        return refitted

    @abstractmethod
    def lookahead(self) -> int:
        """How many rounds to play at once: up to the next refit, if its time is known."""

    def steady(self, actions: Tensor) -> int:
        """How many of these rounds, within the lookahead, pass before any run refits."""
        return actions.shape[1]

    # What a kind of policy supplies.

    @abstractmethod
    def _begin(self, like: Tensor) -> None:
        """Know nothing. `like` is zeros of shape (runs, parameters, p)."""

    @abstractmethod
    def _preferences(self, contexts: Tensor) -> Tensor:
        """The probabilities (runs, rounds, arms), before `epsilon`."""

    @abstractmethod
    def _learn(self, new: Observations) -> bool:
        """Take in the log's last rounds, and say whether that made a refit."""

    def _check_rewards(self, rewards: Tensor) -> None:  # noqa: B027
        """Raise if these finite rewards cannot be learnt from."""

    def _mixed(self, contexts: Tensor) -> Tensor:
        preferences = self._preferences(contexts)
        return preferences.lerp(even(contexts), self.epsilon) if self.epsilon else preferences

    def _outcomes(
        self, action: Any, reward: Any, propensity: Any, arms: int | None, shape: torch.Size
    ) -> list[Tensor]:
        """Checked actions, rewards and propensities, with the axes (runs, rounds)."""
        outcomes = as_outcomes(action, reward, propensity, arms, shape)
        actions, rewards, chances = outcomes.reshape(3, *(self.runs or (1,)), -1)
        parts = [
            torch.from_numpy(x).to(self._device) for x in (actions.astype(int), rewards, chances)
        ]
        self._check_rewards(parts[1])
        return parts

    def _offered(self, contexts: Any) -> tuple[Tensor, torch.Size]:
        """Checked contexts (runs, rounds, arms, p), and the shape that their rounds came in."""
        offered = self._contexts(contexts, "(arms, p) or (n, arms, p)", (2, 3), "row", "arm")
        shape, first = offered.shape, not self.parameters
        self._admit(offered, shape[-2])
        if first and self.shared and self._coef is not None:
            _warn_if_alike(offered)
        return offered.reshape(*(self.runs or (1,)), -1, *shape[-2:]), shape[:-2]

    def _contexts(self, contexts: Any, form: str, ranks: tuple[int, ...], *axes: str) -> Tensor:
        values = as_floats(contexts, "contexts", self._device if self.parameters else None)
        shape, lead = tuple(values.shape), len(self.runs)
        if len(shape) - lead not in ranks or shape[:lead] != self.runs or 0 in shape:
            after = f", after an axis of {self.runs[0]} runs" if self.runs else ""
            raise ValueError(f"contexts must have the shape {form}{after}, but have shape {shape}")
        require_finite(values, "contexts", *axes, "feature")
        return values

    def _admit(self, contexts: Tensor, arms: int) -> None:
        """Set up for the first contexts, and hold later ones to their shape."""
        features, parameters = contexts.shape[-1], 1 if self.shared else arms
        if not self.parameters:
            runs, self._device = self.runs or (1,), contexts.device
            with torch.inference_mode(False):  # The state must stay writable outside that mode.
                self._begin(contexts.new_zeros(*runs, parameters, features))
            self.log, self.parameters = Log.empty(runs[0], features, self._device), parameters
            self._draws = Stream(uniform, (*runs, 1), self._device, self.seed, "policy")
        if features != (known := self.log.features):
            raise ValueError(f"contexts have {features} features, but earlier ones had {known}")
        if parameters != self.parameters:
            raise ValueError(
                f"there are {arms} arms, but the policy has parameters for {self.parameters}; "
                "only shared=True lets their number change"
            )


def _warn_if_alike(contexts: Tensor) -> None:
    if contexts.shape[-2] > 1 and (contexts == contexts[..., :1, :]).all():
        warn_caller(
            "all arms have the same context, and while they do, one shared parameter can only "
            "choose among them at random; pass shared=False to give each arm its own",
            UserWarning,
        )


class _Undo:
    """Puts back a policy's attributes after an error. Policies replace those, and not edit them."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.before = policy, vars(policy).copy()

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: type | None, *_: object) -> None:
        if error is not None:
            self.policy.__dict__ = self.before
