"""Plots of paths, fits and bands. Each takes an optional matplotlib `ax`, and returns it.

>>> from matplotlib.figure import Figure
>>> X = torch.randn(50, 8, generator=torch.Generator().manual_seed(0))
>>> lasso = Model(Squared(), penalty=L1())
>>> path(lasso.path(X, X[:, 0] - X[:, 1]), ax=Figure().subplots()).get_xlabel()
'strength'
"""

from torchstruct.plots.columns import coefficients, cross_validation, path
from torchstruct.plots.rows import band, link

__all__ = ["band", "coefficients", "cross_validation", "link", "path"]
