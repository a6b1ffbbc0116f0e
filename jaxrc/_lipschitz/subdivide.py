"""Branch and bound: split cells until the bound on each group of them is close to the truth."""

from typing import NamedTuple

import numpy as np

from jaxrc._lipschitz.interval import Interval
from jaxrc._lipschitz.program import Program

TOLERANCE = 0.002  # the relative excess over a proved lower bound at which a cell is left alone
_ROUNDS = 32
_CELLS_PER_ROUND = 4096
# Where a comparison changes sides, the branches must meet on a cell of this relative width. They
# cannot be asked to meet exactly: 1 − s·(1/0.3) misses 0 at s = 0.3 by the rounding of a constant.
_SLIVER = 2.0**-48


class Bounds(NamedTuple):
    """One entry for each group of cells."""

    slope: np.ndarray  # a Lipschitz constant on the group, or inf
    lo: np.ndarray  # the values
    hi: np.ndarray
    jump: np.ndarray  # the size of a jump that was found, or 0
    a: np.ndarray  # the cell with the jump, or without a bound, or else with the steepest slope
    b: np.ndarray


def _ordinal(bits: np.ndarray) -> np.ndarray:
    """Map the bits of floats to integers in the same order, and back."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def _floats_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (_ordinal(b.view(np.int64)) - _ordinal(a.view(np.int64))).view(np.uint64)


def split(a: np.ndarray, b: np.ndarray, parts: int) -> np.ndarray:
    """Edges, of shape (cells, parts + 1), that share out the floats of each [a, b] evenly.

    That is linear within an octave and geometric across octaves, and reaches infinite ends.
    """
    count = _floats_between(a, b)[:, None]
    offsets = np.minimum((count // parts + 1) * np.arange(parts + 1, dtype=np.uint64), count)
    return _ordinal(_ordinal(a.view(np.int64))[:, None] + offsets.view(np.int64)).view(np.float64)


def spread(lo: np.ndarray, hi: np.ndarray, parts: int) -> np.ndarray:
    """Sorted edges from each lo to its hi, at least `parts` of them even where the range is finite.

    The others are 0 and powers of two, where most losses do what they do.
    """
    lo, hi = lo[:, None], hi[:, None]
    start = np.where(np.isfinite(lo), lo, np.minimum(hi, 0.0) - 16)
    stop = np.where(np.isfinite(hi), hi, np.maximum(lo, 0.0) + 16)
    share = np.linspace(0, 1, parts + 1)
    powers = 2.0 ** np.arange(-min(parts // 8, 32), min(parts // 8, 64))
    fixed = np.tile([0.0, *powers, *-powers], (len(lo), 1))
    edges = np.hstack([lo, hi, fixed, start * (1 - share) + stop * share])
    return np.sort(np.clip(edges, lo, hi), axis=1)


@np.errstate(all="ignore")
def bound(
    program: Program,
    edges: np.ndarray,
    label: Interval,
    *,
    table: bool = False,
    rounds: int = _ROUNDS,
) -> Bounds:
    """Bound the function between the edges of each row, for the label of that row.

    edges has shape (rows, cells + 1). Each row is one group, or with `table` each cell is.
    """
    rows, width = len(edges), edges.shape[1] - 1
    a, b, row = edges[:, :-1].ravel(), edges[:, 1:].ravel(), np.repeat(np.arange(rows), width)
    group = np.arange(len(a)) if table else row
    groups = group[-1] + 1
    scale = np.minimum(np.abs(edges).max(axis=1), 1.0)
    slope, attained, jump = np.zeros((3, groups))
    lo, hi = np.full(groups, np.inf), np.full(groups, -np.inf)
    notable = np.zeros((2, groups))
    waiting: list[np.ndarray] = []

    def note(cells: np.ndarray) -> None:
        notable[:, group[cells]] = a[cells], b[cells]

    for remaining in reversed(range(rounds)):
        found = program.enclose(a, b, Interval(label.lo[row], label.hi[row]))
        low, high = found.lo, found.hi
        single = (a == b) & ~np.isnan(low) & (np.abs(a) < np.inf)  # one score has no secant
        upper, least = np.where(single, 0.0, found.slope), np.where(a == b, 0.0, found.least)
        np.maximum.at(attained, group, least)
        note((least == attained[group]) & (slope[group] < np.inf) & (jump[group] == 0))
        if (suspect := found.gap >= 0).any():
            sliver = _SLIVER * np.maximum(np.minimum(np.abs(a), np.abs(b)), scale[row])
            usual = upper + np.minimum(attained[group], 1.0)  # at a double root the slope is 0
            rounding = usual * sliver + _SLIVER * np.maximum(np.abs(low), np.abs(high))
            apart = found.gap > rounding
            jumps = suspect & apart & (_floats_between(a, b) <= 2)
            np.maximum.at(jump, group[jumps], found.gap[jumps])
            note(jumps)
            # Enclosures that cancellation or a range of labels has widened would meet by accident.
            sharp = (high - low <= 2**20 * rounding) & (label.lo == label.hi)[row]
            upper = np.where(suspect & ~(sharp & ~apart & (b - a <= sliver)), np.inf, upper)
        if waiting:
            new = a, b, row, group, upper, low, high
            a, b, row, group, upper, low, high = map(np.concatenate, zip(new, waiting, strict=True))

        target = attained
        if table:  # a range seldom ends inside the one cell, so its neighbours' slopes count too
            target = np.maximum(attained, np.maximum(np.roll(attained, 1), np.roll(attained, -1)))
            target = np.maximum(target, 1e-9 * np.median(attained))
        excess = upper - (1 + TOLERANCE) * target[group]
        # Once one cell of a group has no bound, the others no longer matter.
        hopeless = (slope[group] == np.inf) | (jump[group] > 0)
        size = _floats_between(a, b)
        loose = (excess > 1e-300) & ~hopeless & (size > 1) & (remaining > 0)
        if table and remaining < rounds - 6:
            loose &= upper > 2 * target[group]

        done = ~loose
        note(done & (upper == np.inf) & ~hopeless)
        np.maximum.at(slope, group[done], upper[done])
        np.minimum.at(lo, group[done], low[done])
        np.maximum.at(hi, group[done], high[done])
        if not loose.any():
            break

        # The worst first; among cells without a bound the narrowest, which is nearest to a verdict.
        order = np.flatnonzero(loose)
        order = order[np.lexsort((size[order], -excess[order]))]
        parts = int(np.clip(_CELLS_PER_ROUND // len(order), 8, 64))
        chosen, rest = np.split(order, [_CELLS_PER_ROUND // parts])
        waiting = [column[rest] for column in (a, b, row, group, upper, low, high)]
        pieces = split(a[chosen], b[chosen], parts)
        a, b = pieces[:, :-1].ravel(), pieces[:, 1:].ravel()
        row, group = (np.repeat(column[chosen], parts)[a < b] for column in (row, group))
        a, b = a[a < b], b[a < b]

    lo, hi = np.where(np.isnan(lo), -np.inf, lo), np.where(np.isnan(hi), np.inf, hi)
    return Bounds(slope, lo, hi, jump, notable[0], notable[1])
