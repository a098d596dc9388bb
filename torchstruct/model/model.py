"""A loss composed with a penalty or a constraint."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from torchstruct.design import linear_combination
from torchstruct.losses import Loss
from torchstruct.model.data import Data, as_matrix, flatten_batch, is_frame
from torchstruct.model.fitting import Fitting, Options
from torchstruct.model.formulation import Objective
from torchstruct.model.pivotal import Pivotal
from torchstruct.model.results import Fit, Path
from torchstruct.model.terms import Stated, read_terms
from torchstruct.model.tuning import CrossValidation
from torchstruct.monitoring.progress import Monitor
from torchstruct.norms import Ball, Norm
from torchstruct.norms.arguments import as_level
from torchstruct.numerics.tensors import as_tensor, inner
from torchstruct.solvers.problem import Term

if TYPE_CHECKING:
    from torchstruct.model.frames import Framed
    from torchstruct.model.program import Program

_Result = TypeVar("_Result", Fit, Path)
_RULES: dict[str, CrossValidation | Pivotal] = {
    "cv": CrossValidation(),
    "cv1se": CrossValidation(rule="1se"),
    "pivotal": Pivotal(),
}
_DEFAULTS = {
    "penalty": None,
    "constraint": None,
    "intercept": True,
    "standardize": False,
    "tune": None,
    "missing": "error",
}


class Model(nn.Module):
    """Minimise Σ wᵢ loss(⟨xᵢ, coef⟩ + intercept, yᵢ) / Σ wᵢ, plus a penalty, within a set.

    A norm with no factor (or a constraint with no radius) has it chosen by cross-validation. Any
    norm has it chosen when `tune` is `"cv"`, `"cv1se"`, `"pivotal"`, a `CrossValidation` or a
    `Pivotal`. With `standardize`, the norm sees each coefficient times its column's standard
    deviation; results stay in the original units. In a data frame, a factor counts as one column,
    and missing values are an error unless `missing` is `"drop"` or `"fill"`.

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
        tune: str | CrossValidation | Pivotal | None = None,
        missing: Literal["error", "drop", "fill"] = "error",
    ) -> None:
        super().__init__()
        if not isinstance(loss, Loss):
            raise TypeError(f"loss must be a loss, such as Squared(), but is {loss!r}")
        terms = read_terms(loss, penalty, constraint)
        if not (isinstance(tune, CrossValidation | Pivotal | None) or tune in list(_RULES)):
            raise ValueError(
                f"tune must be None, one of {list(_RULES)}, a CrossValidation or a Pivotal, "
                f"but is {tune!r}"
            )
        if missing not in ("error", "drop", "fill"):
            raise ValueError(f'missing must be "error", "drop" or "fill", but is {missing!r}')
        self.adjustable = terms[0].adjustable and (penalty, constraint) != (None, None)
        if tune is not None and not self.adjustable:
            raise ValueError("tune needs a penalty or a constraint with a radius")
        if tune is not None and loss.linear and terms[0].constrained:
            raise ValueError(f"a radius only rescales the fit of {loss}, so it cannot be tuned")
        self.loss, self.penalty, self.constraint = loss, penalty, constraint
        self.intercept, self.standardize, self.tune = intercept, standardize, tune
        self.missing = missing

    def __repr__(self) -> str:
        changed = [f"{k}={v!r}" for k, d in _DEFAULTS.items() if (v := getattr(self, k)) != d]
        return f"Model({', '.join([repr(self.loss), *changed])})"

    def _with(self, **changes: Any) -> "Model":
        """A model with these arguments changed."""
        return Model(**{name: getattr(self, name) for name in ("loss", *_DEFAULTS)} | changes)

    def _framed(self, X: Any, y: Any, sample_weight: Any) -> "Framed":
        from torchstruct.model.frames import Framed  # It loads pandas.

        return Framed.of(self, X, y, sample_weight)

    def _terms(self, radius_varies: bool | None = None) -> list[Stated]:
        """The terms, starting with the one whose level can vary: by default, one left unstated."""
        terms = read_terms(self.loss, self.penalty, self.constraint)
        if radius_varies is None:
            radius_varies = terms[-1].level is None
        return terms[::-1] if radius_varies else terms

    def _pose(
        self, terms: list[Stated], shape: torch.Size, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Objective, Data]:
        """The objective and the checked data, given the batch shape of the first term's levels."""
        (first, *others), fixed = terms, None
        shapes = {"the radius" if first.constrained else "the strength": shape}
        for norm, constrained, level in others:
            name = "radius" if constrained else "strength"
            if level is None:
                raise ValueError(f"only one level can vary, so {self} needs a stated {name}")
            shapes[f"the {name}"], fixed = level.shape, Term(norm, constrained, level)
        data = Data.of(X, y, sample_weight, shapes)
        if fixed is not None:
            levels = flatten_batch(fixed.levels.to(data.y), data.batch_shape, 0)
            fixed = fixed._replace(levels=levels[:, None, None])
        options = self.intercept, self.standardize, fixed
        return Objective(self.loss, first.norm, first.constrained, *options), data

    def _by_quantile(self) -> list["Model"]:
        """The model of each quantile, if the loss has several."""
        return [self._with(loss=loss) for loss in self.loss.quantiles]

    def _stacked(self, results: list[_Result]) -> _Result:
        origin = replace(results[0].origin, model=repr(self), loss=self.loss)
        return type(results[0]).stack(results, origin)

    def _tracks(self, data: Data, levels: Tensor | None) -> bool:
        """Whether the results should carry gradients."""
        smooth = self.loss.slopes is None and not self.loss.linear
        tensors = [*self.parameters(), *self.buffers(), *([] if levels is None else [levels])]
        wanted = data.requires_grad or any(tensor.requires_grad for tensor in tensors)
        return smooth and wanted and torch.is_grad_enabled()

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
        if is_frame(X):
            framed = self._framed(X, y, sample_weight)
            return framed.reported(framed.model.fit(*framed.rows, tol, solver, monitor, max_iter))
        if models := self._by_quantile():
            arguments = X, y, sample_weight, tol, solver, monitor, max_iter
            return self._stacked([model.fit(*arguments) for model in models])
        terms = self._terms()
        level = terms[0].level if self.tune is None else None
        objective, data = self._pose(
            terms, torch.Size() if level is None else level.shape, X, y, sample_weight
        )
        level = None if level is None else flatten_batch(level, data.batch_shape, 0)[:, None]
        options = Options(tol, solver, max_iter, monitor, self._tracks(data, level))
        with Fitting(repr(self), objective, data, options) as fitting:
            if level is not None:
                return fitting.fit(level)
            rule = self.tune or "cv"
            return fitting.tuned(_RULES[rule] if isinstance(rule, str) else rule)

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
        if not self.adjustable:
            raise ValueError("a path needs a penalty or a constraint with a radius")
        keywords = {"radii": radii, "sample_weight": sample_weight, "tol": tol}
        keywords |= {"solver": solver, "monitor": monitor, "max_iter": max_iter}
        if is_frame(X):
            framed = self._framed(X, y, sample_weight)
            X, y, keywords["sample_weight"] = framed.rows
            return framed.reported(framed.model.path(X, y, strengths, **keywords))
        if models := self._by_quantile():
            return self._stacked([model.path(X, y, strengths, **keywords) for model in models])
        terms = self._terms(None if strengths is None and radii is None else strengths is None)
        name, given, other = "strengths", strengths, radii
        if terms[0].constrained:
            name, given, other = "radii", radii, strengths
        if other is not None:
            raise ValueError(f"the path of {self} takes {name}=, and not the other too")
        levels = None if given is None else as_level(given, name)
        if levels is not None and (levels.ndim == 0 or levels.shape[-1] == 0):
            raise ValueError(f"{name} must be a non-empty list, but is {given!r}")
        if levels is None and self.loss.linear and terms[0].constrained:
            raise ValueError(
                f"a radius only rescales the fit of {self.loss}, so it has no default path"
            )
        objective, data = self._pose(
            terms, torch.Size() if levels is None else levels.shape[:-1], X, y, sample_weight
        )
        levels = None if levels is None else flatten_batch(levels, data.batch_shape, 1)
        options = Options(tol, solver, max_iter, monitor, self._tracks(data, levels))
        with Fitting(repr(self), objective, data, options) as fitting:
            return fitting.path(levels)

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
        if models := self._by_quantile():
            parts = (
                models,
                as_tensor(coef, "coef").unbind(-2),
                *_each(len(models), intercept, strength),
            )
            values = [
                m.objective(X, y, c, b, sample_weight, s) for m, c, b, s in zip(*parts, strict=True)
            ]
            return torch.stack(values, -1)
        if is_frame(X):
            framed = self._framed(X, y, sample_weight)
            X, y, sample_weight = framed.rows
            solved = framed.solved(as_tensor(coef, "coef"), as_tensor(intercept, "intercept"))
            return framed.model.objective(X, y, *solved, sample_weight, strength)
        term = self._terms(radius_varies=False)[0]
        level = term.level if strength is None else as_level(strength, "strength")
        if level is None and not term.constrained:
            raise ValueError("the penalty has no factor, so pass strength=, such as fit.strength")
        matrix, coef = as_matrix(X), as_tensor(coef, "coef")
        if coef.shape[-1:] != matrix.shape[-1:]:
            raise ValueError(f"coef has shape {tuple(coef.shape)}, for {matrix.shape[-1]} columns")
        objective, data = self._pose([term], torch.Size(), matrix, y, sample_weight)
        with torch.no_grad():
            design, _, units = objective.design(data.detach())
            loss, target = objective.learn(data.detach(), design)

        def unflattened(values: Tensor) -> Tensor:
            return values.expand(data.batch, 1, -1).reshape(*data.batch_shape, -1)

        exact = coef.to(target)
        prediction = linear_combination(matrix, exact[..., None, :])[..., 0, :]
        prediction = prediction + as_tensor(intercept, "intercept").to(target)[..., None]
        losses = loss.mapped(unflattened)(prediction, unflattened(target))
        value = inner(unflattened(design.weights), losses)[..., 0]
        if level is not None and self.penalty is not None:
            gauges = [summand for summand in term.norm.summands() if not summand.traits.cone]
            value = value + level.to(value) * sum(
                gauge(exact / unflattened(units)) for gauge in gauges
            )
        return value.to(data.dtype)

    def selection_frequencies(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        draws: int = 100,
        fraction: float = 0.5,
        seed: int = 0,
    ) -> Tensor:
        """How often each column is used, in fits to random subsamples of this share of the rows."""
        from torchstruct.model import selection  # It fits models of its own.

        if is_frame(X):
            framed, options = self._framed(X, y, sample_weight), (draws, fraction, seed)
            shares = selection.selection_frequencies(framed.model, *framed.rows, *options)
            return framed.shown_columns(shares)
        return selection.selection_frequencies(self, X, y, sample_weight, draws, fraction, seed)

    def as_pyro(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        noise_scale: float | Distribution | None = None,
        strength: Distribution | None = None,
        likelihood: Callable[[Tensor], Distribution] | None = None,
    ) -> "Program":
        """The Pyro program of density ∝ exp(−n × objective / φ), for X (n, p) and y (n,).

        φ is the noise scale for `Check`, 1 for `Logistic`, and otherwise its square. At a fixed
        `noise_scale` the mode is the point fit. By default the noise scale has a prior, and then so
        has the strength, if the penalty has no factor and there is no `tune`. `strength` sets that
        prior. For your own loss, `likelihood` maps predictions to y's distribution.

        >>> from pyro.infer import Predictive
        >>> X, y = torch.eye(3), torch.tensor([1.0, 2.0, 6.0])
        >>> program = Model(Squared(), penalty=0.1 * L1()).as_pyro(X, y, noise_scale=0.5)
        >>> Predictive(program, num_samples=10)(X[:2])["y"].shape
        torch.Size([10, 2])
        """
        from torchstruct.model import program, translation  # Pyro takes long to load.

        if is_frame(X):
            framed = self._framed(X, y, sample_weight)
            priors = {"noise_scale": noise_scale, "strength": strength, "likelihood": likelihood}
            coded = framed.model.as_pyro(*framed.rows, **priors)  # type: ignore[arg-type]
            return replace(coded, fit=framed.named(coded.fit))
        terms = self._terms()
        translation.check_translatable(self.loss, terms, strength, self.penalty is not None)
        objective, data = self._pose(terms, torch.Size(), X, y, sample_weight)
        unstated = terms[0].level is None and self.tune is None
        request = translation.Request(noise_scale, strength, likelihood, unstated)
        with torch.no_grad():
            rows = program.Rows.of(as_matrix(X).detach(), y, sample_weight)
            fit = self.fit(X, y, sample_weight)
            return translation.translate(objective, data.detach(), rows, fit, request)


def _each(count: int, *values: Any) -> list[Any]:
    """Each value for each of `count` quantiles, which share it or lie on its last axis."""
    tensors = (None if x is None else torch.atleast_1d(as_tensor(x, "a level")) for x in values)
    return [
        [x] * count if x is None else x.expand(*x.shape[:-1], count).unbind(-1) for x in tensors
    ]
