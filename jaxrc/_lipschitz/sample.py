"""Secant slopes. They can refute a constant, and never prove one."""

from typing import NamedTuple

import numpy as np

from jaxrc._lipschitz.program import Program
from jaxrc._lipschitz.subdivide import spread

_POINTS = 128


class Secant(NamedTuple):
    """The steepest secant that was seen, less all that rounding could have added to it."""

    slope: float
    scores: tuple[float, float]
    label: float


class Survey(NamedTuple):
    """What sampling saw."""

    steepest: Secant
    slopes: np.ndarray  # the steepest secant of each row
    lo: np.ndarray  # the values seen in each row
    hi: np.ndarray
    refusal: str  # why there is no finite constant, or ""


@np.errstate(all="ignore")
def _secants(
    program: Program, scores: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slopes between neighbouring scores, and the ends of the values."""
    values = program.values(scores, labels)
    lo, hi = values.lo, values.hi
    rise = np.maximum(lo[:, 1:] - hi[:, :-1], lo[:, :-1] - hi[:, 1:])
    slopes = rise / np.diff(scores) * (1 - 2.0**-50)
    return np.where(np.isfinite(slopes) & (slopes > 0), slopes, 0.0), lo, hi


@np.errstate(all="ignore")
def survey(
    program: Program,
    lo: np.ndarray,
    hi: np.ndarray,
    labels: np.ndarray,
    hint: np.ndarray | None,
    zooms: int,
) -> Survey:
    """Sample each row's range, and the cells `hint` (rows, 2); then close in on the steepest."""
    scores = spread(lo, hi, _POINTS)
    if hint is not None:
        scores = np.sort(np.hstack([scores, hint]), axis=1)
    scores = np.clip(scores, -1e308, 1e308)
    slopes, low, high = _secants(program, scores, labels)
    seen = np.fmin.reduce(low, axis=1), np.fmax.reduce(high, axis=1)
    refusal = ""
    # Far out on an infinite range, a NaN may be an overflow of the arithmetic alone.
    near = np.isfinite(hi - lo)[:, None] | (np.abs(scores) <= 64)
    for row, column in np.argwhere(np.isnan(low) & near)[:1]:
        if program.is_undefined(scores[row, column], labels[row]):
            refusal = f"the function is undefined at s = {scores[row, column]:.6g}"

    by_row = slopes.max(axis=1)
    rows = np.argsort(-by_row)[:4]
    scores, slopes, labels = scores[rows], slopes[rows], labels[rows]
    best, history = Secant(-1.0, (0.0, 0.0), 0.0), []
    for remaining in reversed(range(zooms + 1)):
        top, at = np.arange(len(rows)), slopes.argmax(axis=1)
        by_row[rows] = np.maximum(by_row[rows], slopes[top, at])
        i = slopes[top, at].argmax()
        if slopes[i, at[i]] > best.slope:
            pair = float(scores[i, at[i]]), float(scores[i, at[i] + 1])
            best = Secant(float(slopes[i, at[i]]), pair, float(labels[i]))
        history.append(best.slope)
        if remaining:
            start = scores[top, np.maximum(at - 1, 0)]
            stop = scores[top, np.minimum(at + 2, scores.shape[1] - 1)]
            share = np.linspace(0, 1, _POINTS + 1)
            scores = start[:, None] * (1 - share) + stop[:, None] * share
            scores = np.sort(np.clip(scores, start[:, None], stop[:, None]), axis=1)
            slopes = _secants(program, scores, labels)[0]
    if not refusal and zooms > 4 and history[-1] > 2 * history[-2] > 4 * history[-3] > 0:
        refusal = f"a jump or an unbounded slope near s = {best.scores[0]:.6g}"
    return Survey(best, by_row, *seen, refusal)


@np.errstate(all="ignore")
def steepens(program: Program, at: float, lo: float, hi: float, label: float) -> bool:
    """Whether secants within [lo, hi] keep growing on the way to `at`, which may be infinite."""
    if np.isinf(at):
        other = lo if at > 0 else hi
        start = max(abs(other), 1.0) if np.isfinite(other) else 1.0
        approaches = [np.sign(at) * start * 2.0 ** np.arange(1, 100, 2)]
    else:
        distances = (abs(at) if abs(at) > 1e-300 else 1.0) * 2.0 ** -np.arange(2, 46, 2)
        approaches = [at - distances, at + distances]
    for scores in approaches:
        scores = scores[(lo <= scores) & (scores <= hi) & np.isfinite(scores)]
        if len(scores) < 8:
            continue
        order = 1 if scores[0] < scores[-1] else -1
        slopes, low, high = _secants(program, scores[None, ::order], np.array([label]))
        slopes = slopes[0, ::order]
        if np.isinf(at) and np.any((low > 1e307) | (high < -1e307)):
            return True
        late = slopes[len(slopes) // 2 :]
        if np.all(np.diff(late) > 0) and late[-1] > 1.25 * late[0]:
            return True
    return False
