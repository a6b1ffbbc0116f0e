"""Arrays of indices, which follow each value through reshapes and windows. −1 marks padding."""

import math
from collections.abc import Sequence
from typing import Annotated

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jaxrc._core.errors import NoProofError
from jaxrc._core.jaxprs import evaluate, shape_of
from jaxrc._core.tracing import arrays_for
from jaxrc._core.types import Array

MAX_INDICES = 2**27

MOVES = {
    **dict.fromkeys(["reshape", "squeeze", "transpose", "broadcast_in_dim", "rev", "slice"], 1),
    **dict.fromkeys(["split", "unstack", "tile", "dynamic_slice", "gather"], 1),
    **dict.fromkeys(["pad", "concatenate", "stack"]),
}
"""Primitives that only move values, with how many operands hold those: one, or None for all."""


def numbered(*shape: int) -> np.ndarray:
    """0, 1, 2, … in this shape."""
    return np.arange(_checked(math.prod(shape)), dtype=np.int32).reshape(shape)


def take(values: Array, places: np.ndarray, padding: int = -1) -> Array:
    """The entries of flattened `values` at `places`, and `padding` where that is −1."""
    xp = arrays_for(values)
    found = xp.ravel(values)[places]
    return xp.where(places < 0, padding, found) if places.min(initial=0) < 0 else xp.asarray(found)


def moved(eqn: JaxprEqn, places: Sequence[np.ndarray], others: Sequence[Array]) -> list[np.ndarray]:
    """What one of the `MOVES` does to `places`. Its `others` operands are constants."""
    for var in eqn.outvars:
        _checked(shape_of(var).size)
    if eqn.primitive.name == "gather":
        eqn = eqn.replace(params=eqn.params | {"fill_value": -1})
    with jax.core.eval_context():
        found = list(map(np.asarray, evaluate(eqn, [*places, *others])))
    return found


def windows(
    places: np.ndarray,
    sizes: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> np.ndarray:
    """The windows of a convolution or a pooling, whose contents lie along a new last axis."""
    found = places[..., None]
    geometry = zip(sizes, strides, padding, base_dilation, window_dilation, strict=True)
    for axis, (size, stride, (before, after), spacing, gap) in enumerate(geometry):
        length = (found.shape[axis] - 1) * spacing + 1
        starts = np.arange(-before, length + after - (size - 1) * gap, stride)
        at = starts[:, None] + gap * np.arange(size)
        _checked(found.size // found.shape[axis] * at.size)
        at = np.where((at >= 0) & (at < length) & (at % spacing == 0), at // spacing, -1)
        padded = np.insert(found, found.shape[axis], -1, axis)
        found = np.moveaxis(padded.take(at, axis), axis + 1, -1)
        found = found.reshape(*found.shape[:-2], -1)
    return found


def grouped(keys: Annotated[np.ndarray, "items key"]) -> tuple[np.ndarray, np.ndarray]:
    """The items with equal keys as the rows of a padded table; and each item's flat place in it."""
    rows = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    columns = _ranks(rows)
    table = np.full((rows.max() + 1, columns.max() + 1), -1, np.int32)
    table[rows, columns] = np.arange(len(rows))
    return table, (rows * table.shape[1] + columns).astype(np.int32)


def drawn_from(
    index: Annotated[np.ndarray, "rows items"], channels: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions that each row's items lie in, and how often it holds one channel of each."""
    span = (int(index.max(initial=0)) // channels + 1) * channels
    cells, repeats = np.unique(
        (np.arange(len(index))[:, None] * span + index)[index >= 0], return_counts=True
    )
    pairs, starts = np.unique(cells // channels, return_index=True)
    rows, positions = np.divmod(pairs, span // channels)
    columns = _ranks(rows)
    places, counts = np.zeros((2, len(index), columns.max(initial=0) + 1), np.int32)
    places[rows, columns], counts[rows, columns] = positions, np.maximum.reduceat(repeats, starts)
    return places, counts


def _ranks(rows: np.ndarray) -> np.ndarray:
    """How many equal entries come before each."""
    order, ranks = np.argsort(rows, kind="stable"), np.empty_like(rows)
    ranks[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return ranks


def _checked(size: int) -> int:
    if size > MAX_INDICES:
        raise NoProofError(f"an array of weights or patches is limited to {MAX_INDICES:,} entries")
    return size
