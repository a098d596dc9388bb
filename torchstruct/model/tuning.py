"""Choosing the strength by cross-validation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchstruct.losses.masked import unmasked
from torchstruct.model.data import Data
from torchstruct.model.formulation import Objective
from torchstruct.model.grids import top_strength
from torchstruct.monitoring.progress import Progress, Reporter
from torchstruct.numerics.tensors import as_labels, inner
from torchstruct.solvers.choice import solve
from torchstruct.solvers.loop import Control, warn_if_unconverged
from torchstruct.solvers.problem import Problem

_PER_DECADE = 20
_PATIENCE = 10
_MANY = 1000
# Decades below the strength at which the smallest column could enter.
_SEARCHED, _DEEPEST = 3, 6


class Curve(NamedTuple):
    """The strengths tried, their mean held-out losses, and the best strength."""

    strengths: Tensor
    losses: Tensor
    best: Tensor


class _Trial(NamedTuple):
    #: The held-out loss less that of the best constant, which leaves an outlier's size out.
    excess: float
    gap: Tensor
    support: float


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """K-fold cross-validation on the model's own loss.

    `folds` is their number, or one fold label per row. Centring, scaling and scores are learnt
    inside each training fold.
    """

    folds: Any = 5
    seed: int = 0

    def __repr__(self) -> str:
        folds = self.folds if isinstance(self.folds, Integral) else f"<{len(self.folds)} labels>"
        return f"CrossValidation(folds={folds}, seed={self.seed})"

    def __post_init__(self) -> None:
        if not isinstance(self.folds, Integral):
            as_labels(self.folds, "folds, unless it is their number,", "row")
        elif int(self.folds) < 2:
            raise ValueError(f"folds must be at least 2, but is {self.folds}")

    def held_out(self, used: Tensor, classes: Tensor | None = None) -> Tensor:
        """Which of the `used` rows each fold holds out, of shape (folds, n).

        Random folds get equal shares of each of the `classes`.
        """
        rows = used.nonzero()[:, 0].cpu().numpy()
        if isinstance(self.folds, Integral):
            labels = np.random.default_rng(self.seed).permutation(len(rows))
            if classes is not None:
                labels = np.lexsort([labels, classes.cpu().numpy()[rows]]).argsort()
            labels %= int(self.folds)
        elif len(self.folds) == len(used):
            labels = as_labels(as_labels(self.folds, "folds", "row")[rows], "folds", "row")
        else:
            raise ValueError(f"folds has {len(self.folds)} labels, but X has {len(used)} rows")
        if labels.max() == 0:
            raise ValueError(
                "cross-validation needs rows of positive weight in at least 2 folds; "
                "add rows, or give the strength or radius"
            )
        held = np.zeros((labels.max() + 1, len(used)), dtype=bool)
        held[labels, rows] = True
        return torch.from_numpy(held).to(used.device)

    def curve(
        self, objective: Objective, data: Data, control: Control, solver: str | None, to: Reporter
    ) -> Curve:
        """Walk down the strengths of one data set, all folds at once, until the loss has turned."""
        if objective.loss.linear and objective.fixed is None:
            raise ValueError(
                f"{objective.loss} is linear, so cross-validation would always pick the weakest "
                "penalty; add a ball such as L2() <= 1, or state the strength of a Ridge"
            )
        classes = data.y[0, 0] if objective.loss.classifies else None
        held = self.held_out(data.weights[0, 0] > 0, classes)[:, None]
        objective = replace(objective, constrained=False)
        strengths, searched = _grid(objective, data)
        training = replace(data, weights=data.weights * ~held, batch_shape=held.shape[:1])
        levels = strengths[None, :, None].expand(len(held), -1, 1)
        formulation = objective.formulate(training, levels)
        problem, plain = formulation.problem, formulation.plain
        # The held-out rows have no weight in training, but now they count.
        plain = replace(plain, loss=unmasked(plain.loss))
        testing = data.weights * held / data.weights.sum()
        null = plain.constant.expand(-1, -1, plain.design.rows)
        baseline = float(inner(testing, plain.loss(null, plain.target)).sum())
        tie = 1e-9 * float(problem.null_size.mean())
        crowded = float((training.weights > 0).sum()) / len(held) / 2
        trials: list[_Trial] = []
        best = 0
        for step, trial in enumerate(_trials(problem, plain, testing, control, solver)):
            trials.append(trial)
            figures = baseline + trial.excess, float(trial.gap.max()), trial.support
            to.report(Progress("tuning", step, *figures, float(strengths[step])))
            if trial.excess < trials[best].excess - tie:
                best = step
            # Dense fits are the slowest, and seldom the best.
            rising = len(trials) > 1 and trial.excess > trials[-2].excess
            dense = trial.support >= min(crowded, 2 * trials[best].support + _MANY)
            overfits = step - best >= _PATIENCE // 2 and rising and dense
            if overfits or (step - best >= _PATIENCE and step >= searched):
                break
        gaps = torch.cat([trial.gap for trial in trials[: best + 2]])
        advice = "The chosen strength may be off; raise max_iter or tol, or standardize X."
        warn_if_unconverged(gaps, control.tol, "cross-validation fit", advice)
        losses = strengths.new_tensor([baseline + trial.excess for trial in trials])
        return Curve(strengths[: len(trials)], losses, strengths[best])


def _grid(objective: Objective, data: Data) -> tuple[Tensor, int]:
    """Falling strengths, and how many to try before a flat curve can be believed.

    A column in small units enters only at a small strength, so the grid deepens with the ratio
    of the columns' sizes.
    """
    whole = objective.formulate(data)
    top, problem = top_strength(whole)[0].flatten(), whole.problem
    sizes, (profile, *_) = problem.design.sizes[..., :-1], problem.profiles
    reach = sizes / profile.weights(sizes)
    if profile.ridge is not None and not reach.isfinite().any():
        reach = sizes.square() / profile.ridge
    reach = reach[reach.isfinite() & (reach > 0)]
    decades = min(math.log10(reach.max() / reach.min()), 15) if len(reach) else 0
    steps = torch.arange(round((decades + _DEEPEST) * _PER_DECADE), device=top.device).to(top)
    return top * 10 ** (-steps / _PER_DECADE), round((decades + _SEARCHED) * _PER_DECADE)


def _trials(
    problem: Problem, plain: Problem, testing: Tensor, control: Control, solver: str | None
) -> Iterator[_Trial]:
    """`plain` is the problem with the loss and targets that judge its predictions."""
    judges = [plain.member(i) for i in range(problem.batch)]
    for block in solve(problem, control.silent(), solver):
        coef, gap = block.solution.coef, block.solution.gap
        design = problem.restrict(block.columns).design
        predictions = (design.member(i).predict(coef[i : i + 1]) for i in range(problem.batch))
        excess = torch.stack(list(map(_excess, judges, predictions, testing))).sum(0).tolist()
        support = (coef[..., :-1] != 0).sum(-1).double().mean(0).tolist()
        yield from map(_Trial, excess, gap[..., 0].T, support)


def _excess(fold: Problem, prediction: Tensor, weights: Tensor) -> Tensor:
    prediction = prediction[..., : fold.design.rows]
    change = fold.loss.change(fold.constant.expand_as(prediction), prediction, fold.target)
    return inner(weights, change).flatten()
