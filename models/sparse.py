"""Three sparse regressions, each with its strength chosen by cross-validation."""

import torchstruct as ts


def lasso() -> ts.Model:
    """The conditional mean. It is the most precise under light-tailed noise."""
    return ts.Model(ts.Squared(), penalty=ts.L1(), standardize=True)


def median() -> ts.Model:
    """The conditional median, which no outlier in y can drag."""
    return ts.Model(ts.Check(tau=0.5), penalty=ts.L1(), standardize=True)


def single_index() -> ts.Model:
    """y = f(⟨x, coef⟩) + noise, with the link f estimated too."""
    return ts.Model(ts.SIR(), penalty=ts.L1(), standardize=True)


MODELS = {"lasso": lasso, "median": median, "single-index": single_index}
