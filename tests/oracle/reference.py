"""What the classes are, from their definitions, in NumPy. Nothing here comes from jaxrc or JAX.

A class on a sample is a set of arrays of values, each of shape (rows, outputs). Where its suprema
have no closed form, or the data's own precision leaves them open, they are known between two ends.
"""

import dataclasses
import decimal
import itertools
from collections.abc import Callable

import numpy as np

SINGLE, DOUBLE = (float(np.finfo(dtype).eps) for dtype in (np.float32, np.float64))
ROUNDINGS = 16  # that one value of a model, a kernel or a loss may have been through
_MOST = 512  # boxes


@dataclasses.dataclass(frozen=True)
class Functions:
    """`inner` and `outer` are boxes, as their two ends, of shape (2, boxes, rows, outputs).

    Each inner box holds a function of the class, and each function lies in an outer box. `exact`
    gives tighter ends for the suprema than the boxes do. `factor` gives an F with FFᵀ as the shape
    of a class that is an ellipsoid.
    """

    inner: np.ndarray
    outer: np.ndarray
    exact: Callable | None = None
    factor: Callable | None = None

    def suprema(self, signs):
        """The least and the most that sup Σ σ f can be: (draws, rows, outputs) -> (2, draws)."""
        if self.exact:
            return self.exact(signs)
        flat = signs.reshape(len(signs), -1)
        parts = np.hstack([np.maximum(flat, 0), np.minimum(flat, 0)])

        def best(*ends):
            return (np.hstack(ends).reshape(-1, parts.shape[1]) @ parts.T).max(0, initial=-np.inf)

        return np.stack([best(*self.inner), best(*self.outer[::-1])])

    @property
    def size(self):
        """The largest magnitude of each value."""
        return np.abs(self.outer).max((0, 1), initial=0)


def _twice(values):
    return np.stack([values, values])


def _hull(boxes):
    return np.stack([boxes[0].min(0, initial=np.inf), boxes[1].max(0, initial=-np.inf)])[:, None]


def _wider(boxes, room):
    return np.stack([boxes[0] - room, boxes[1] + room])


def rounded(functions, error):
    """The class, where each value may be computed wrongly by `error`."""

    def exact(signs):
        return _wider(functions.suprema(signs), (np.abs(signs) * error).sum((1, 2)))

    return Functions(_wider(functions.inner, error), _wider(functions.outer, error), exact)


# A set of weights is a function from directions (draws, outputs, columns) to its furthest points.


def ball(radius, p, axis=(1, 2)):
    def furthest(z):
        size = np.abs(z) / np.abs(z).max(axis, keepdims=True).clip(1e-300)
        w = 1.0 * (size == 1) if p == 1 else size ** (1 / (p - 1))
        length = 1 if p == np.inf else (w**p).sum(axis, keepdims=True) ** (1 / p)
        return radius * np.sign(z) * w / np.maximum(length, 1)

    return furthest


def box(lo, hi):
    return lambda z: np.where(z > 0, hi, lo)


def simplex(radius):
    def furthest(z):
        top = z == z.max((1, 2), keepdims=True)
        return radius * top / top.sum((1, 2), keepdims=True)

    return furthest


def spectral(radius):
    def furthest(z):
        left, _, right = np.linalg.svd(z, full_matrices=False)
        return radius * left @ right

    return furthest


def finite(table):
    values = _twice(table.T[:, :, None])
    return Functions(values, values)


def stumps(x):
    above = np.hstack([column[:, None] > np.unique(column) for column in x.T])
    return symmetrize(finite(2.0 * above - 1))


def linear(x, furthest, outputs=1, gains=1.0):
    """gains[i, k] ⟨w_k, x_i⟩, for w in a set."""
    (rows, columns), rng = x.shape, np.random.default_rng(0)
    count, gains = outputs * columns, np.broadcast_to(gains, (rows, outputs))

    def support(z):
        return (furthest(z) * z).sum((1, 2))

    def exact(signs):
        return _twice(support(np.einsum("dik,ij->dkj", signs * gains, x)))

    def values(w, x=x, gains=gains):
        return np.einsum("mkj,ij->mik", w, x) * gains

    ways = rng.standard_normal((64, outputs, columns))
    points, shares = furthest(ways), rng.random((64, 1, 1))
    points = np.concatenate([points, shares * points + (1 - shares) * points[::-1]])
    cells = np.eye(rows * outputs).reshape(-1, rows, outputs)
    ends = np.stack([-exact(-cells)[0], exact(cells)[0]]).reshape(2, 1, rows, outputs)
    if count <= 3:  # a grid of weights, less the cells that lie beyond some face of the set
        axes, steps = np.eye(count).reshape(-1, outputs, columns), round(_MOST ** (1 / count))
        lo, half = -support(-axes), (support(axes) + support(-axes)) / steps / 2
        middles = lo + half * np.array(
            list(itertools.product(range(1, 2 * steps, 2), repeat=count))
        )
        flat = ways.reshape(-1, count)
        beyond = middles @ flat.T - 1.001 * np.abs(flat) @ half - support(ways)
        middles = middles[(beyond <= 1e-9 * np.abs(lo).max()).all(1)].reshape(-1, outputs, columns)
        room = values(half.reshape(1, outputs, columns), np.abs(x), np.abs(gains))
        ends = _wider(_twice(values(middles)), room).clip(*ends)
    return Functions(_twice(values(points)), ends, exact)


def constants(rows, size, outputs=1):
    return linear(np.ones((rows, 1)), box(-size, size), outputs)


def gram_factor(x, kernel):
    """Cholesky's factor of a Gram matrix, from so many digits that no short axis is lost."""
    with decimal.localcontext(prec=240, traps=[]):
        rows = np.vectorize(decimal.Decimal, otypes=[object])(x)
        gram, columns = np.empty((len(x), len(x)), object), [np.zeros(len(x))]
        for i, j in itertools.combinations_with_replacement(range(len(x)), 2):
            gram[i, j] = gram[j, i] = kernel(rows[i], rows[j])
        floor = gram.diagonal().max() / 10**200
        while gram[(at := gram.diagonal().argmax()), at] > floor:
            column = gram[at] / gram[at, at].sqrt()
            gram = gram - np.outer(column, column)
            columns.append(column.astype(float))
    return np.stack(columns[1:] or columns, 1)


def kernel_ball(factor):
    """A form σᵀGσ is rounded before its root is taken, which tells where the form is near 0."""
    plain, lengths = linear(factor, ball(1.0, 2)), np.linalg.norm(factor, axis=1)

    def exact(signs):
        error = ROUNDINGS * SINGLE * (np.abs(signs[:, :, 0]) @ lengths) ** 2
        return np.sqrt(_wider(plain.suprema(signs) ** 2, error).clip(0))

    return Functions(plain.inner, plain.outer, exact, lambda: factor)


def symmetrize(functions):
    negated = Functions(
        -functions.inner[::-1], -functions.outer[::-1], lambda signs: functions.suprema(-signs)
    )
    return union(functions, negated)


def union(a, b):
    inner, outer = np.concatenate([a.inner, b.inner], 1), np.concatenate([a.outer, b.outer], 1)
    return Functions(inner, outer, lambda signs: np.maximum(a.suprema(signs), b.suprema(signs)))


def add(a, b):
    def sums(u, v):
        return (u[:, :, None] + v[:, None]).reshape(2, -1, *u.shape[2:])

    few, many = sorted([a.outer, b.outer], key=np.size)
    outer = sums(few if few.shape[1] * many.shape[1] <= _MOST else _hull(few), many)
    inner = sums(*(each.inner[:, :: each.inner.shape[1] // 16 + 1] for each in (a, b)))
    return Functions(inner, outer, lambda signs: a.suprema(signs) + b.suprema(signs))


def mixtures(functions):
    """The convex hull."""
    return Functions(functions.inner, _hull(functions.outer), functions.suprema)


def mapped(functions, fn, eps, turns=(0.0,)):
    """`fn` of each value, computed with this epsilon. It is monotone between its `turns`."""

    def image(boxes):
        lo, hi = _wider(boxes, ROUNDINGS * eps * np.abs(boxes).max(0))
        values = np.stack([fn(at) for at in (lo, hi, *(np.clip(turn, lo, hi) for turn in turns))])
        room = ROUNDINGS * eps * np.abs(values).max(0) + (1e-37 if eps == SINGLE else 1e-300)
        return _wider(np.stack([values.min(0), values.max(0)]), room)

    return Functions(image(functions.inner), image(functions.outer))


def margins(functions, y, eps):
    """Of two outputs, that of the label 0 or 1 less the other."""

    def image(boxes):
        lo, hi = _wider(boxes, ROUNDINGS * eps * (1 + np.abs(boxes).max(0)))
        ends = np.stack([lo[..., 1] - hi[..., 0], hi[..., 1] - lo[..., 0]])
        return np.where(y == 1, ends, -ends[::-1])[..., None]

    return Functions(image(functions.inner), image(functions.outer))


def localize(functions, level, eps):
    if functions.factor:
        return _cut_ellipsoid(functions.factor(), level, eps)
    inner, outer = functions.inner, functions.outer
    surely = (np.abs(inner).max(0) ** 2).mean((1, 2)) <= level
    maybe = (np.clip(0, *outer) ** 2).mean((1, 2)) <= level * (1 + 4 * ROUNDINGS * eps)
    return Functions(inner[:, surely], outer[:, maybe])


def _cut_ellipsoid(factor, level, eps):
    """By duality: the least support of an ellipsoid that mixes the two constraints."""
    axes, rows = _orthogonal(factor), len(factor)
    squares = (axes**2).sum(0)
    axes, squares = axes[:, squares > 0] / squares[squares > 0] ** 0.5, squares[squares > 0]

    def furthest(signs):
        z, at = signs[:, :, 0] @ axes, np.zeros((len(signs), 1))
        for step in 40 / 2 ** np.arange(44):
            weights = 1 / (1 / (rows * level) + np.exp(at) / squares)
            slope = ((z * weights) ** 2 * (1 / (rows * level) - 1 / squares)).sum(1, keepdims=True)
            mix, at = 1 + np.exp(at), at - step * np.sign(slope)
        found = np.sqrt(mix * (z * z * weights).sum(1, keepdims=True))
        return found[:, 0], (mix * z * weights / found.clip(1e-300)) @ axes.T

    def exact(signs):  # The manual allows the factorisation a share ∛ε of the result.
        found = furthest(signs)[0]
        return _wider(_twice(found), eps ** (1 / 3) * found.mean())

    points = furthest(np.random.default_rng(0).standard_normal((128, rows, 1)))[1][:, :, None]
    reach = furthest(np.eye(rows)[:, :, None])[0][None, :, None]
    return Functions(_twice(points), np.stack([-reach, reach]), exact)


def _orthogonal(factor):
    """Jacobi's rotations of the columns, which keep the digits of the short ones."""
    columns, turned = list(factor.T), True
    while turned:
        turned = False
        for i, j in itertools.combinations(range(len(columns)), 2):
            u, v = columns[i], columns[j]
            a, b, c = u @ u, v @ v, u @ v
            if abs(c) > 1e-13 * a**0.5 * b**0.5 > 0:
                angle, turned = np.arctan(2 * c / (a - b)) / 2, True
                cos, sin = np.cos(angle), np.sin(angle)
                columns[i], columns[j] = cos * u + sin * v, cos * v - sin * u
    return np.stack(columns, 1)
