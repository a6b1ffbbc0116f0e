"""Seeing that features were scaled by statistics of the very rows that are to be certified.

Independent examples do not have a mean of exactly 0, or a spread or maximum of exactly 1. A bound
on such rows can be false, and the raw rows that would pay for the scaler are gone.
"""

import math

import numpy as np
import scipy.sparse

from jaxrc._core.errors import InputError
from jaxrc._core.types import Array
from jaxrc._data.matrix import Source
from jaxrc._data.sparse import Sparse
from jaxrc._data.stream import Stream
from jaxrc.fitted import Rows, dense, pieces, squares_along

_NEAR = 1e-3  # of a standard error: a statistic comes this near by chance once in 1,000 samples
_ENOUGH = 3  # columns that must agree, where there is one statistic for each
_PEEKED = 1024  # rows in which a column must show a fraction, since whole numbers do sum to 0
_PEAKS = "the columns reach 1 exactly, most of them in just one row"


def check_not_rescaled(x: Rows | Array | Source, name: str = "x", peaks: bool = True) -> None:
    """Refuse rows that plainly come from a scaler, or a projection, that was fitted on them.

    Without `peaks`, each column's reaching 1 just once is taken for natural.
    """
    if isinstance(x, Sparse):
        x = scipy.sparse.csr_array(x.matrix, dtype=np.float64)
    elif not isinstance(x, Stream | scipy.sparse.csr_array):
        x = np.asarray(x).reshape(x.shape[0], -1)
    with np.errstate(invalid="ignore", over="ignore"):
        sign = _sign(x, peaks)
    if sign:
        raise InputError(
            f"{name} was scaled by statistics of these same rows ({sign}), and a bound on such "
            "rows can be false: fit the scaler on other rows, or pass the raw rows. certify_margin "
            "can pay for a scaler in a Pipeline with a linear model"
            + "; and for losses that are clipped at 1, pass chosen_without_sample=True"
            * (sign == _PEAKS)
        )


def _sign(x: Rows, peaks: bool) -> str | None:
    rows, columns = x.shape
    sums, squares, counted, size = np.zeros(columns), np.zeros(columns), np.zeros(columns, bool), 0
    for piece in pieces(x):
        sums += piece.sum(0)
        squares += squares_along(piece, 0)
        some = scipy.sparse.coo_array(piece[:: max(1, rows // _PEEKED)])
        counted[some.col[some.data % 0.5 != 0]] = True
        size = max(size, np.abs(some.data).max(initial=0))
    means, near = sums / rows, _NEAR / math.sqrt(rows)
    variances, whole = squares / rows - means**2, near / math.sqrt(columns)
    counted &= variances > 1e-12 * squares / rows
    centred = np.abs(means) / np.sqrt(np.where(counted, variances, 1))
    unit = np.minimum(np.abs(variances - 1), np.abs(variances * rows / max(rows - 1, 1) - 1))
    if (both := counted & (np.maximum(centred, unit) < whole)).any():
        return f"column {both.argmax()} has mean 0 and variance 1 exactly"
    if counted.any() and max(abs(means.mean()), abs(squares.mean() / rows - 1)) < whole:
        return "all the values together have mean 0 and variance 1 exactly"
    if counted.sum() < _ENOUGH:
        return None
    if centred[counted].max() < near:
        return "the columns have mean 0 exactly"
    if unit[counted].max() < near:
        return "the columns have variance 1 exactly"
    first = np.vstack([dense(piece[:, np.flatnonzero(counted)[:_ENOUGH]]) for piece in pieces(x)])
    low, middle, high = np.quantile(first, [0.25, 0.5, 0.75], axis=0)
    if np.abs([middle, high - low - 1]).max() < min(near, 1e-6):
        return "the columns have median 0 and quartiles 1 apart exactly"
    if size > 1 + 1e-6 or not peaks:
        return None
    # A natural limit, such as a pixel's, is met by many rows in most columns, or by none.
    top = 1 - min(1e-6, _NEAR / rows)
    reached = np.sum([(abs(piece) >= top).sum(0) for piece in pieces(x)], 0)[counted]
    return _PEAKS if reached.min() >= 1 and np.median(reached) == 1 else None
