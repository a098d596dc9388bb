"""scikit-learn estimators, for `Pipeline`, `GridSearchCV` and the rest. Each wraps one `Model`."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from torchstruct import norms
from torchstruct.losses import SIR, Check, Huber, Logistic, Loss, Squared
from torchstruct.model import CrossValidation, Fit, Model, Pivotal
from torchstruct.model.data import is_frame
from torchstruct.norms.arguments import as_level
from torchstruct.numerics.acceleration import ConvergenceWarning
from torchstruct.tables.values import label

_PENALTIES: dict[str | None, Callable[["_Estimator"], norms.Norm | None]] = {
    "l1": lambda _: norms.L1(),
    "ridge": lambda _: norms.Ridge(),
    "elasticnet": lambda own: own._elastic_net(),
    "group": lambda own: norms.GroupL2(own._needed("groups")),
    "ksupport": lambda own: norms.KSupport(own._needed("k")),
    "slope": lambda own: norms.OWL.slope(own.n_features_in_),
    "fused": lambda _: norms.Fused(),
    "nuclear": lambda own: norms.Nuclear(own._needed("shape")),
    None: lambda _: None,
}
_USUAL_TOL, _CLOSE_TOL = 1e-6, 1e-11
_ARRAYS: dict[str, Any] = {"accept_sparse": ["csr", "csc"], "dtype": [np.float64, np.float32]}


@dataclass(eq=False, repr=False)
class _Estimator(BaseEstimator):
    penalty: str | None = "l1"
    _: KW_ONLY
    alpha: float | None = None
    l1_ratio: float = 0.5
    groups: Any = None
    k: int | None = None
    shape: tuple[int, int] | None = None
    positive: bool = False
    fit_intercept: bool = True
    standardize: bool | None = None
    tune: str = "cv"
    cv: Any = 5
    tol: float | None = None
    random_state: Any = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit an array, a sparse matrix or a data frame, whose factors are coded."""
        if is_frame(X):
            y = validate_data(self, y=y, y_numeric=not isinstance(self, Classifier))
            validate_data(self, X, skip_check_array=True)
        else:
            X, y = validate_data(self, X, y, ensure_min_samples=2, **_ARRAYS)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, y, ensure_non_negative=True)
        self.fit_ = self._solve(X, y, sample_weight)
        self.coef_, self.intercept_ = self.fit_.coef.numpy(), self.fit_.intercept.numpy()[()]
        strength = self.fit_.strength
        self.alpha_ = None if self.penalty is None or strength is None else strength.numpy()[()]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predictions on y's scale."""
        X = self._checked(X)
        return self.fit_.predict(X).numpy()

    @abstractmethod
    def _loss(self) -> Loss: ...

    def _solve(self, X: Any, y: np.ndarray, weights: Any) -> Fit:
        return self._model(self.alpha).fit(X, y, weights, self.tol)

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "fit_")
        return validate_data(self, X, reset=False, skip_check_array=is_frame(X), **_ARRAYS)

    def _model(self, alpha: Any) -> Model:
        penalty, tune = _PENALTIES[self._one_of("penalty", *_PENALTIES)](self), None
        if penalty is not None and alpha is None:
            tune = self._rule()
        elif penalty is not None:
            penalty = as_level(alpha, "alpha") * penalty
        # Scaling each column apart would undo what these norms assume of neighbours.
        relates = self.penalty in ("fused", "nuclear")
        return Model(
            self._loss(),
            penalty,
            norms.NonNegative() if self.positive else None,
            intercept=self.fit_intercept,
            standardize=not relates if self.standardize is None else self.standardize,
            tune=tune,
        )

    def _rule(self) -> CrossValidation | Pivotal:
        seed = self.random_state
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = check_random_state(seed).randint(2**31 - 1)
        if self._one_of("tune", "cv", "cv1se", "pivotal") == "pivotal":
            return Pivotal(seed=seed)
        folds = 5 if self.cv is None else self.cv
        return CrossValidation(folds, seed, rule="1se" if self.tune == "cv1se" else "min")

    def _elastic_net(self) -> norms.Norm:
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"l1_ratio must be from 0 to 1, but is {self.l1_ratio!r}")
        return self.l1_ratio * norms.L1() + (1 - self.l1_ratio) * norms.Ridge()

    def _one_of(self, name: str, *options: Any) -> Any:
        if (value := getattr(self, name)) not in options:
            raise ValueError(f"{name} must be one of {list(options)}, but is {value!r}")
        return value

    def _needed(self, name: str) -> Any:
        if (value := getattr(self, name)) is None:
            raise ValueError(f"penalty={self.penalty!r} needs {name}=")
        return value


@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(RegressorMixin, _Estimator):
    """The `"squared"` or `"huber"` `loss`, plus `alpha` times the `penalty`.

    `penalty` is `"l1"`, `"ridge"`, `"elasticnet"` (with `l1_ratio`), `"group"` (`groups`),
    `"ksupport"` (`k`), `"slope"`, `"fused"`, `"nuclear"` (`shape`) or None. Without `alpha`, the
    rule `tune` chooses it, on the folds `cv`. Columns are standardised, except for the fused and
    nuclear norms. Fitting sets `coef_`, `intercept_`, `alpha_` and the whole `Fit`, `fit_`.

    >>> X = [[0.0, 1.0], [1.0, 0.0], [2.0, 0.0], [3.0, 1.0]]
    >>> Regressor(alpha=0.5, standardize=False).fit(X, [0, 2, 4, 6]).coef_.round(2)
    array([1.6, 0. ])
    """

    loss: str = "squared"
    delta: float | None = None

    def _loss(self) -> Loss:
        huber = self._one_of("loss", "squared", "huber") == "huber"
        return Huber(self.delta) if huber else Squared()


@dataclass(eq=False, repr=False, kw_only=True)
class QuantileRegressor(RegressorMixin, _Estimator):
    """The conditional `quantile`, or a rising list of them, with the options of `Regressor`.

    With `link`, it is an estimated function of the linear index.
    """

    quantile: Any = 0.5
    link: bool = False

    def _loss(self) -> Loss:
        return Check(self.quantile, self.link)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the check loss that is explained. R² would reward the mean instead."""
        taus = np.atleast_1d(self.quantile).tolist()
        pairs = zip(taus, self.predict(X).reshape(-1, len(taus)).T, strict=True)
        scores = [d2_pinball_score(y, z, sample_weight=sample_weight, alpha=t) for t, z in pairs]
        return float(np.mean(scores))


@dataclass(eq=False, repr=False, kw_only=True)
class SingleIndexRegressor(RegressorMixin, _Estimator):
    """y as an unknown function of X @ `coef_`, by `SIR`, with the options of `Regressor`."""

    scores: str = "weighted"
    slices: int | None = None

    def _loss(self) -> Loss:
        return SIR(self.scores, self.slices)


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, _Estimator):
    """Logistic regression, with the options of `Regressor`.

    With more than two classes, each is fitted against the rest, at a strength of its own.
    """

    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit any labels. As in `LogisticRegression`, `coef_` has one row for two classes."""
        super().fit(X, y, sample_weight)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        if (coding := self.fit_.origin.coding) is not None and len(self.classes_) == 2:
            coding = replace(coding, classes=tuple(map(label, self.classes_)))
            self.fit_.origin = replace(self.fit_.origin, coding=coding)
        return self

    def _loss(self) -> Loss:
        return Logistic()

    def _solve(self, X: Any, y: np.ndarray, weights: Any) -> Fit:
        """scikit-learn expects equal problems to agree to 7 digits, which tuning need not."""
        model, rows = self._model(self.alpha), (X, *self._targets(y, weights))
        if self.tol is not None or getattr(X, "dtype", None) == np.float32:
            return model.fit(*rows, self.tol)
        tuned = None if model.tune is None else model.fit(*rows)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            close = (model if tuned is None else self._model(tuned.strength)).fit(*rows, _CLOSE_TOL)
        if close.gap.max() > _USUAL_TOL:
            return model.fit(*rows) if tuned is None else tuned
        close.origin = replace((close if tuned is None else tuned).origin, tol=_USUAL_TOL)
        for name in ("cv_strengths", "cv_losses", "cv_errors"):
            setattr(close, name, getattr(tuned, name, None))
        return close

    def _targets(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, Any]:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y needs at least 2 classes, but has only one class: {y[0]}")
        if self.class_weight is not None:
            weights = compute_sample_weight(self.class_weight, y) * (
                1 if weights is None else weights
            )
        targets = codes == np.arange(len(self.classes_))[:, None]
        return targets[1] if len(targets) == 2 else targets, weights

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the second class, or of each class against the rest."""
        X = self._checked(X)
        return self.fit_.linear_predictor(X).numpy().T

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        odds = self.decision_function(X)
        return softmax(log_expit(np.c_[-odds, odds] if odds.ndim == 1 else odds), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        odds = self.decision_function(X)
        return self.classes_[(odds > 0).astype(int) if odds.ndim == 1 else odds.argmax(1)]
