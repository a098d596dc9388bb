"""The latent group norm, for groups that share columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchstruct.norms.arguments import check_width
from torchstruct.norms.base import Expansion
from torchstruct.norms.group import GroupL2
from torchstruct.norms.jacobian import segment_sums
from torchstruct.norms.latent import Latent
from torchstruct.norms.profile import Profile
from torchstruct.numerics.tensors import host_rows, to_host

_MAX_NEWTON_STEPS = 200


class OverlappingGroups(Latent):
    """The least Σ w_g ‖c_g‖₂ with θ = Σ c_g, each c_g zero outside its group.

    The support is a union of groups. `groups` lists each group's columns, and every column must
    be in one. `weights` has one entry per group, and defaults to 1.

    >>> OverlappingGroups([[0, 1], [1, 2]])(torch.tensor([3.0, 4.0, 0.0]))
    tensor(5.)
    """

    columns: Tensor

    def __init__(self, groups: Iterable[Any], weights: Any = None) -> None:
        super().__init__()
        members = [_as_group(group, number) for number, group in enumerate(groups)]
        if not members:
            raise ValueError("groups is empty")
        columns = np.concatenate(members)
        self.width = int(columns.max()) + 1
        if len(present := np.unique(columns)) < self.width:
            missing = np.flatnonzero(present != np.arange(len(present)))[0]
            raise ValueError(
                f"column {missing} is in no group; give it its own, with weight 0 to leave it free"
            )
        self.register_buffer("columns", torch.from_numpy(columns))
        self.parts = GroupL2(np.arange(len(members)).repeat(list(map(len, members))), weights)

    def __repr__(self) -> str:
        return f"OverlappingGroups({len(self.parts.weights)} groups)"

    def _copies(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Each latent variable's column and weight."""
        check_width(like, self.width, "columns in the groups")
        weights = self.parts.column_weights(like.new_empty(len(self.columns)))
        return self.columns.to(like.device), weights.detach()

    def profile(self, like: Tensor) -> Profile:
        columns, weights = self._copies(like)
        least = like.new_full((self.width,), torch.inf).scatter_reduce_(0, columns, weights, "amin")
        return Profile(coupled=least)

    def verify(self, like: Tensor) -> None:
        self.parts.verify(like)

    def expansion(self, like: Tensor) -> Expansion:
        columns, weights = self._copies(like)
        # A free column goes wholly to its free groups, and nothing goes to an excluded group.
        takes = weights.isfinite() & ((weights == 0) | (self.column_weights(like)[columns] > 0))
        shares = takes / segment_sums(takes.to(like), columns, self.width)[columns].clamp_min(1)
        return Expansion(
            self.parts,
            len(columns),
            lambda latent: segment_sums(latent, columns, self.width),
            lambda v: v.index_select(-1, columns),
            lambda coef: coef.index_select(-1, columns) * shares,
        )

    def curvature(self, like: Tensor) -> float:
        return float(self.columns.bincount().max())

    def decompose(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        least, weights = to_host(self.column_weights(coef)), host_rows(self.parts.weights)[0]
        columns, groups = to_host(self.columns), to_host(self.parts.groups)
        priced = (least > 0) & np.isfinite(least)
        latent, slopes = self.expansion(coef).preimage(coef * torch.from_numpy(~priced)), 0 * coef
        for i, row in enumerate(coef.numpy() * priced):
            if size := np.abs(row).max():
                amounts, slope = _amounts(row / size, columns, groups, weights)
                latent[i] += torch.from_numpy(size * amounts[groups] * slope[columns])
                slopes[i] = torch.from_numpy(slope)
        return latent, slopes


def _as_group(group: Any, number: int) -> np.ndarray:
    columns = np.array(group.tolist() if isinstance(group, Tensor) else group)
    if columns.ndim != 1 or columns.dtype.kind not in "iu" or (columns < 0).any():
        raise ValueError(f"group {number} must list the indices of its columns, but is {group!r}")
    return np.unique(columns).astype(np.int64)


def _amounts(
    coef: np.ndarray, columns: np.ndarray, groups: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The η ≥ 0 that minimises Σⱼ θⱼ²/dⱼ + Σ w²η, with dⱼ the sum of η over j's groups; and θ/d.

    Half that minimum is the norm. An interior-point method finds it however the groups tie.
    """
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    used = (coef[columns] != 0) & np.isfinite(weights[groups])
    kept, numbers = np.unique(groups[used], return_inverse=True)
    prices = weights[kept] ** 2
    cover = sparse.csr_array(
        (1 / prices[numbers], (columns[used], numbers)), (len(coef), len(kept))
    )
    cost = np.sqrt(cover.T @ coef**2) * prices  # w²η, as if no group overlapped.
    slack = np.ones_like(cost)
    for _ in range(_MAX_NEWTON_STEPS):
        totals = cover @ cost + (coef == 0)
        slope = coef / totals
        pulls = cover.T @ slope**2
        if cost @ np.sqrt(pulls) <= (1 + 1e-13) * (slope @ coef) / np.sqrt(pulls.max()):
            break
        centre = 0.2 * (cost @ slack) / len(cost)
        hessian = cover.T @ cover.multiply((2 * slope**2 / totals)[:, None])
        hessian += sparse.diags_array(slack / cost + 1e-14 * hessian.diagonal())
        move = np.atleast_1d(spsolve(hessian.tocsc(), pulls - 1 + centre / cost))
        slack_move = (centre - slack * move) / cost - slack
        fall = max(-(move / cost).min(), -(slack_move / slack).min(), 0.9)
        cost, slack = cost + 0.9 / fall * move, slack + 0.9 / fall * slack_move
    amounts = np.zeros_like(weights)
    amounts[kept] = cost / prices
    return amounts, coef / (cover @ cost + (coef == 0))
