"""Seeing that features were scaled by statistics of the very rows that are to be certified.

Independent examples do not have a mean of exactly 0, or a spread or maximum of exactly 1. A bound
on such rows can be false, and the raw rows that would pay for the scaler are gone.
"""

import math

import numpy as np
import scipy.sparse

from jaxrc._core.errors import InputError
from jaxrc.fitted import Table, dense, pieces, squares_along

_NEAR = 1e-3  # of a standard error: a statistic comes this near by chance once in 1,000 samples
_ENOUGH = 3  # columns that must agree, where there is one statistic for each
_PEEKED = 1024  # rows in which a column must show a fraction, since whole numbers do sum to 0


def check_not_rescaled(x: Table) -> None:
    """Refuse rows that plainly come from a scaler, or a projection, that was fitted on them."""
    if sign := _sign(x):
        raise InputError(
            f"x was scaled by statistics of these same rows ({sign}), and a bound on such rows can "
            "be false: fit the scaler on other rows, or pass the raw rows and a Pipeline of the "
            "scaler and a linear model"
        )


def _sign(x: Table) -> str | None:
    rows, columns = x.shape
    sums, squares = np.zeros(columns), np.zeros(columns)
    for piece in pieces(x):
        sums += piece.sum(0)
        squares += squares_along(piece, 0)
    means, near = sums / rows, _NEAR / math.sqrt(rows)
    variances = squares / rows - means**2
    some = scipy.sparse.coo_array(x[:: max(1, rows // _PEEKED)].astype(np.float64))
    counted = np.isin(np.arange(columns), some.col[some.data % 0.5 != 0])
    counted &= variances > 1e-12 * squares / rows
    centred = np.abs(means) / np.sqrt(np.where(counted, variances, 1))
    unit = np.minimum(np.abs(variances - 1), np.abs(variances * rows / max(rows - 1, 1) - 1))
    if (both := counted & (np.maximum(centred, unit) < near / math.sqrt(columns))).any():
        return f"column {both.argmax()} has mean 0 and variance 1 exactly"
    if counted.sum() < _ENOUGH:
        return None
    if centred[counted].max() < near:
        return "the columns have mean 0 exactly"
    if unit[counted].max() < near:
        return "the columns have variance 1 exactly"
    first = dense(x[:, np.flatnonzero(counted)[:_ENOUGH]])
    low, middle, high = np.quantile(first.astype(np.float64), [0.25, 0.5, 0.75], axis=0)
    if np.abs([middle, high - low - 1]).max() < min(near, 1e-6):
        return "the columns have median 0 and quartiles 1 apart exactly"
    if np.abs(some.data).max() > 1 + 1e-6:
        return None
    # A natural limit, such as a pixel's, is met by many rows in most columns, or by none.
    top = 1 - min(1e-6, _NEAR / rows)
    peaks = np.sum([(abs(piece) >= top).sum(0) for piece in pieces(x)], 0)
    if np.min(peaks[counted]) >= 1 and np.median(peaks[counted]) == 1:
        return "the columns reach 1 exactly, most of them in just one row"
    return None
