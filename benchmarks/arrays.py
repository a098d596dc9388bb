"""Dense and sparse arrays: their types, layout, size and files."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[np.float64]
Design = Any  # an Array or a SciPy sparse matrix
Order = Literal["C", "F"]  # by rows or by columns, so CSR or CSC for a sparse matrix


def arrange(X: Design, order: Order) -> Design:
    if sparse.issparse(X):
        return X.tocsr() if order == "C" else X.tocsc()
    return np.ascontiguousarray(X) if order == "C" else X.swapaxes(-1, -2).copy().swapaxes(-1, -2)


def nbytes(X: Design) -> int:
    parts = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,)
    return sum(part.nbytes for part in parts)


def write(array: Design, file: Path) -> None:
    """Dense arrays go as raw row-major doubles, which R and both versions of NumPy can read."""
    if sparse.issparse(array):
        sparse.save_npz(file, array, compressed=False)
    else:
        array.tofile(file)


def read_design(file: Path, rows: tuple[int, ...]) -> Design:
    archive = file.with_suffix(".npz")
    return sparse.load_npz(archive) if archive.exists() else np.fromfile(file).reshape(*rows, -1)
