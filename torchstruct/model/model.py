"""A loss composed with a penalty or a constraint."""

from typing import Any

import torch
from torch import Tensor, nn

from torchstruct.design import linear_combination
from torchstruct.losses import Loss
from torchstruct.model.data import Data, as_matrix, flatten_batch
from torchstruct.model.fitting import Fitting
from torchstruct.model.formulation import Objective
from torchstruct.model.results import Fit, Path
from torchstruct.model.tuning import CrossValidation
from torchstruct.monitoring.progress import Monitor
from torchstruct.norms import L1, Ball, Norm, Scaled, Sum
from torchstruct.norms.base import as_level
from torchstruct.numerics.tensors import as_tensor, inner


class Model(nn.Module):
    """Minimise Σ wᵢ loss(⟨xᵢ, coef⟩ + intercept, yᵢ) / Σ wᵢ, plus a penalty or within a ball.

    A norm with no factor (or a constraint with no radius) has it chosen by cross-validation, as
    does any norm when `tune` is `"cv"` or a `CrossValidation`. With `standardize`, the norm sees
    each coefficient times its column's standard deviation; results stay in the original units.

    >>> X = torch.tensor([[0.0, 1.0], [1.0, 0.0], [2.0, 1.0], [3.0, 0.0], [4.0, 1.0]])
    >>> y = torch.tensor([1.0, 3.0, 5.0, 700.0, 9.0])
    >>> Model(Check(tau=0.5), penalty=0.1 * L1()).fit(X, y).coef
    tensor([2., 0.])
    """

    def __init__(
        self,
        loss: Loss,
        penalty: Norm | None = None,
        constraint: Ball | Norm | None = None,
        *,
        intercept: bool = True,
        standardize: bool = False,
        tune: str | CrossValidation | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(loss, Loss):
            raise TypeError(f"loss must be a loss, such as Squared(), but is {loss!r}")
        if not isinstance(penalty, Norm | None):
            hint = "pass a ball as constraint=" if isinstance(penalty, Ball) else "try 0.1 * L1()"
            raise TypeError(f"penalty must be a norm, but is {penalty!r}; {hint}")
        if not isinstance(constraint, Ball | Norm | None):
            raise TypeError(f"constraint must be a norm or `norm <= radius`, but is {constraint!r}")
        if penalty is not None and constraint is not None:
            raise ValueError("a model takes a penalty or a constraint, not both")
        if not (tune is None or tune == "cv" or isinstance(tune, CrossValidation)):
            raise ValueError(f'tune must be None, "cv" or a CrossValidation, but is {tune!r}')
        if tune is not None and penalty is None and constraint is None:
            raise ValueError("tune needs a penalty or a constraint")
        self.loss, self.penalty, self.constraint = loss, penalty, constraint
        self.intercept, self.standardize, self.tune = intercept, standardize, tune

    def __repr__(self) -> str:
        defaults = {
            "penalty": None,
            "constraint": None,
            "intercept": True,
            "standardize": False,
            "tune": None,
        }
        changed = [f"{k}={v!r}" for k, d in defaults.items() if (v := getattr(self, k)) != d]
        return f"Model({', '.join([repr(self.loss), *changed])})"

    def _parts(self) -> tuple[Objective, Tensor | None]:
        """The objective, and the strength or radius if the model states one."""
        term = self.penalty if self.constraint is None else self.constraint
        norm: Norm
        level: Tensor | None
        if term is None:
            norm, level = L1(), as_level(0, "strength")
        elif isinstance(term, Ball):
            norm, level = term.norm, term.radius
        elif self.constraint is None and isinstance(term, Scaled):
            norm, level = term.norm, term.factor
        elif self.constraint is None and isinstance(term, Sum) and term.has_factor:
            norm, level = term, as_level(1, "strength")
        else:
            norm, level = term, None
        if isinstance(norm, Scaled) and norm.factor.ndim > 0:
            raise ValueError("a constraint's factor must be one number; batch the radius instead")
        constrained = self.constraint is not None
        return Objective(self.loss, norm, constrained, self.intercept, self.standardize), level

    @torch.inference_mode()
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        tol: float | None = None,
        solver: str | type | None = None,
        monitor: Monitor | None = None,
        max_iter: int | None = None,
    ) -> Fit:
        """Fit X (*batch, n, p) to y (*batch, n), until the certified gap is within `tol`.

        `tol` is 1e-6, or 1e-4 for float32. `solver` is `"fista"`, `"admm"` or `"newton"`; by
        default the fastest method that applies is used. `max_iter` limits the steps of an
        iterative method. `monitor` is called with a `Progress` as the work goes on.
        """
        objective, level = self._parts()
        level = level if self.tune is None else None
        data = Data.of(X, y, sample_weight, torch.Size() if level is None else level.shape)
        with Fitting(repr(self), objective, data, tol, solver, max_iter, monitor) as fitting:
            if level is not None:
                return fitting.fit(flatten_batch(level, data.batch_shape, 0))
            given = isinstance(self.tune, CrossValidation)
            return fitting.tuned(self.tune if given else CrossValidation())  # type: ignore[arg-type]

    @torch.inference_mode()
    def path(
        self,
        X: Any,
        y: Any,
        strengths: Any = None,
        *,
        radii: Any = None,
        sample_weight: Any = None,
        tol: float | None = None,
        solver: str | type | None = None,
        monitor: Monitor | None = None,
        max_iter: int | None = None,
    ) -> Path:
        """Fit at each of `strengths` (or `radii`), in any order, which replace the model's own.

        By default there are 100, from the fit with no coefficients to a dense one. The other
        arguments are those of `fit`.
        """
        objective, _ = self._parts()
        if self.penalty is None and self.constraint is None:
            raise ValueError("a path needs a penalty or a constraint")
        name, given, other = "strengths", strengths, radii
        if objective.constrained:
            name, given, other = "radii", radii, strengths
        if other is not None:
            raise ValueError(f"the path of {self} takes {name}=")
        levels = None if given is None else as_level(given, name)
        if levels is not None and (levels.ndim == 0 or levels.shape[-1] == 0):
            raise ValueError(f"{name} must be a non-empty list, but is {given!r}")
        data = Data.of(X, y, sample_weight, torch.Size() if levels is None else levels.shape[:-1])
        with Fitting(repr(self), objective, data, tol, solver, max_iter, monitor) as fitting:
            return fitting.path(
                None if levels is None else flatten_batch(levels, data.batch_shape, 1)
            )

    def objective(
        self,
        X: Any,
        y: Any,
        coef: Any,
        intercept: Any = 0.0,
        sample_weight: Any = None,
        strength: Any = None,
    ) -> Tensor:
        """The mean loss plus the penalty, differentiable in `coef` and `intercept`.

        A constraint adds nothing. A penalty with no factor needs `strength`, as in `fit.strength`.
        """
        objective, level = self._parts()
        level = level if strength is None else as_level(strength, "strength")
        if level is None and not objective.constrained:
            raise ValueError("the penalty has no factor, so pass strength=, such as fit.strength")
        matrix, coef = as_matrix(X), as_tensor(coef, "coef")
        if coef.shape[-1:] != matrix.shape[-1:]:
            raise ValueError(f"coef has shape {tuple(coef.shape)}, for {matrix.shape[-1]} columns")
        data = Data.of(matrix, y, sample_weight, torch.Size())
        with torch.no_grad():
            formulation = objective.formulate(data)
        design = formulation.problem.design

        def unflattened(values: Tensor) -> Tensor:
            return values.expand(data.batch, 1, -1).reshape(*data.batch_shape, -1)

        target = unflattened(formulation.problem.target + formulation.offset)
        exact = coef.to(target)
        prediction = linear_combination(matrix, exact[..., None, :])[..., 0, :]
        prediction = prediction + as_tensor(intercept, "intercept").to(target)[..., None]
        value = inner(unflattened(design.weights), self.loss(prediction, target))[..., 0]
        if level is not None and not objective.constrained:
            multiplier = unflattened(formulation.multiplier)
            scales = multiplier.reciprocal().where(multiplier > 0, 1)
            value = value + level.to(value) * objective.norm(exact * scales)
        return value.to(data.dtype)
