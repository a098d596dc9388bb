"""The atomic norm of a finite set of atoms."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchstruct.norms.arguments import as_parameter, check_width, hold
from torchstruct.norms.base import Expansion
from torchstruct.norms.l1 import L1
from torchstruct.norms.latent import Latent
from torchstruct.norms.profile import Profile
from torchstruct.numerics.tensors import host_rows, matching, require


class Atomic(Latent):
    """The least Σ |cₐ| with θ = Σ cₐ a, over the rows a of `atoms`; infinite off their span.

    >>> Atomic([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])(torch.tensor([3.0, 2.0]))
    tensor(3.)
    """

    atoms: Tensor

    def __init__(self, atoms: Any) -> None:
        super().__init__()
        atoms = as_parameter(atoms, "atoms")
        if atoms.ndim != 2 or not atoms.any():
            raise ValueError("atoms must be a matrix with one atom a row, not all of them 0")
        require(atoms.isfinite(), atoms, "atoms", "finite", "row", "column")
        hold(self, "atoms", atoms)

    def extra_repr(self) -> str:
        return f"{len(self.atoms)} atoms"

    def _atoms(self, like: Tensor) -> Tensor:
        check_width(like, self.atoms.shape[1], "entries in each atom")
        return matching(self.atoms, like)

    def profile(self, like: Tensor) -> Profile:
        return Profile(coupled=self._atoms(like).abs().max().reciprocal().expand(like.shape[-1]))

    def expansion(self, like: Tensor) -> Expansion:
        atoms = self._atoms(like)
        inverse = cache(lambda: torch.linalg.pinv(atoms.detach()))  # Most fits never need it.
        return Expansion(
            L1(),
            len(atoms),
            lambda c: c @ atoms,
            lambda v: v @ atoms.T,
            lambda coef: coef @ inverse(),
        )

    def curvature(self, like: Tensor) -> float:
        return float(torch.linalg.matrix_norm(self._atoms(like).detach(), 2)) ** 2

    def decompose(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        from scipy.optimize import linprog

        atoms = host_rows(self.atoms)
        unit = np.abs(atoms).max()
        # In an orthonormal basis of the span, the equations are independent and always solvable.
        left, values, basis = np.linalg.svd(atoms / unit, full_matrices=False)
        rank = (values > values[0] * max(atoms.shape) * 2e-16).sum()
        signed, to_basis = np.r_[left[:, :rank], -left[:, :rank]].T, basis[:rank].T / values[:rank]
        tight = {f"{side}_feasibility_tolerance": 1e-10 for side in ("primal", "dual")}
        latent, slopes = np.zeros((len(coef), len(atoms))), np.zeros(coef.shape)
        for i, wanted in enumerate(coef.numpy() @ to_basis / unit):
            if size := np.abs(wanted).max():
                best = linprog(
                    np.ones(2 * len(atoms)), A_eq=signed, b_eq=wanted / size, options=tight
                )
                latent[i] = size * np.subtract(*best.x.reshape(2, -1))
                slopes[i] = to_basis @ best.eqlin.marginals / unit
        return torch.from_numpy(latent), torch.from_numpy(slopes)
