"""Balls of matrices."""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.checks import count, nonnegative
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import matmul, norm
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.types import PyTree, Scalar
from jaxrc.sets._ball import Ball
from jaxrc.sets._base import Set, by_peak
from jaxrc.sets._norms import Norms


@pytree
class SpectralBall(Set):
    """{W : the largest singular value of W is at most radius}.

    The last axis gives the columns and the others the rows, so a vector gets the Euclidean ball.

    Example:
        >>> print(jaxrc.sets.SpectralBall(1.0).support(jnp.eye(2)))  # at W = I
        2.0
    """

    radius: Scalar = 1.0

    def __post_init__(self) -> None:
        settle(self, radius=nonnegative("radius", self.radius))

    def support(self, z: jax.Array) -> jax.Array:
        return self.radius * jnp.linalg.svdvals(_square(z)[0]).sum()

    def support_point(self, z: jax.Array) -> jax.Array:
        # Directions in which z is only rounding error are left out.
        noise = 8 * jnp.finfo(z.dtype).eps
        return self.radius * _map_spectrum(by_peak(z), lambda values: values > noise * values[0])

    def project(self, w: jax.Array) -> jax.Array:
        return _map_spectrum(w, lambda values: jnp.minimum(values, self.radius))

    def gauge(self, w: jax.Array) -> jax.Array:
        return jnp.linalg.svdvals(_square(w)[0])[0] / self.radius

    def advance(self, w: jax.Array, z: jax.Array, stride: jax.Array) -> jax.Array:
        # After a Frank-Wolfe step each singular value s goes to s + c·s·(1 − s²), which is at most
        # 1 for c ≤ ½. That gives back what the division took from those that were not at 1.
        unit = (w / (self.radius + (self.radius == 0)) + stride * _polar(z)) / (1 + stride)
        c = jnp.minimum(2 * stride, 0.5)
        return self.radius * _times(unit, lambda gram, one: (1 + c) * one - c * gram)

    def wrap(self, v: jax.Array) -> jax.Array:
        return _times(v, lambda gram, one: jnp.linalg.inv(one + gram / (2 * self.radius) ** 2))

    def bounds(self, spread: jax.Array, symmetrized: bool) -> dict[str, Scalar]:
        return {"jensen": self.radius * min(_matrix(spread).shape) ** 0.5 * norm(spread, 2)}

    def norms(self, shape: tuple[int, ...], index: np.ndarray) -> Norms:
        columns = shape[-1] if shape else 1
        rank = min(columns, math.prod(shape) // columns)
        for across, down in itertools.permutations(np.divmod(index, columns)):
            if (across == across[:, :1]).all() and (
                down == down[:1]
            ).all():  # a part of W, or of Wᵀ
                return Norms(operator=self.radius)
        return Norms(entry=self.radius, frobenius=self.radius * rank**0.5)

    @property
    def symmetric(self) -> bool:
        return True

    @property
    def needs_axes(self) -> bool:
        return True

    def unit(self) -> tuple[Set, Scalar]:
        return SpectralBall(), nonnegative("radius", self.radius)


@pytree
class RowBall(Set):
    """{W : ‖w‖_p ≤ radius for every row w}, where a row runs along `axis` and p is `norm`.

    For the weights into each unit, keep the default where the layer is `W @ x`, as in Equinox, and
    give `axis=0` where it is `x @ W`, as in Flax.

    Example:
        >>> print(jaxrc.sets.RowBall(1.0).support(jnp.array([[3.0, 4.0], [0.0, 2.0]])))  # 5 + 2
        7.0
    """

    radius: Scalar = 1.0
    norm: float = static(default=2)
    axis: int = static(default=-1)

    def __post_init__(self) -> None:
        row = Ball(self.radius, self.norm)
        settle(self, radius=row.radius, norm=row.norm, axis=count("axis", self.axis, least=-32))

    def support(self, z: jax.Array) -> jax.Array:
        return self._each(Ball.support, z).sum()

    def support_point(self, z: jax.Array) -> jax.Array:
        return self._each(Ball.support_point, z)

    def project(self, w: jax.Array) -> jax.Array:
        return self._each(Ball.project, w)

    def gauge(self, w: jax.Array) -> jax.Array:
        return jnp.expand_dims(self._each(Ball.gauge, w), self.axis)

    def wrap(self, v: jax.Array) -> jax.Array | None:
        return Ball(self.radius, self.norm).wrap(v) if self.norm == math.inf else super().wrap(v)

    def bounds(self, spread: jax.Array, symmetrized: bool) -> dict[str, Scalar]:
        rows = jnp.moveaxis(spread, self.axis, -1).reshape(-1, spread.shape[self.axis])
        found = jax.vmap(lambda row: Ball(self.radius, self.norm).bounds(row, True))(rows)
        return {name: jnp.sum(each) for name, each in found.items()}

    def norms(self, shape: tuple[int, ...], index: np.ndarray) -> Norms:
        after = math.prod(shape[self.axis % len(shape) + 1 :])
        rows = index // (after * shape[self.axis]) * after + index % after
        # A unit that draws on k of the rows has k^(1/p) times the radius. So has the whole matrix.
        mixed = 1 + int((np.diff(np.sort(rows, 1), axis=1) != 0).sum(1).max())
        each, whole = (
            Ball(self.radius * count ** (1 / self.norm), self.norm).norms(shape, part)
            for count, part in (
                (mixed, index[:1]),
                (np.count_nonzero(np.bincount(rows.ravel())), index),
            )
        )
        return whole._replace(entry=self.radius, row=each.row, row_l1=each.row_l1)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if not -len(shape) <= self.axis < len(shape):
            raise InputError(f"rows run along axis {self.axis}, but the weights have shape {shape}")

    @property
    def symmetric(self) -> bool:
        return True

    @property
    def needs_axes(self) -> bool:
        return True

    def unit(self) -> tuple[Set, Scalar]:
        return RowBall(1.0, self.norm, self.axis), nonnegative("radius", self.radius)

    def _each(self, method: Callable[[Ball, jax.Array], jax.Array], w: jax.Array) -> jax.Array:
        ball = Ball(self.radius, self.norm)
        return jnp.apply_along_axis(lambda row: method(ball, row), self.axis, w)


def _matrix(w: jax.Array) -> jax.Array:
    return w.reshape(-1, w.shape[-1] if w.ndim else 1)


def _square(w: jax.Array) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
    """A nearly square matrix with the singular values of `w`, and the way back to its shape.

    A GPU's SVD takes memory for the square of the longer side, for each matrix of a batch.
    """
    matrix = _matrix(w)
    if max(matrix.shape) <= 2 * min(matrix.shape):
        return matrix, lambda square: square
    if len(matrix) < matrix.shape[1]:
        square, back = _square(matrix.T)
        return square, lambda square: back(square).T
    basis = jnp.linalg.qr(lax.stop_gradient(matrix))[0]
    return matmul(basis.T, matrix), functools.partial(matmul, basis)


def _map_spectrum(w: jax.Array, change: Callable[[jax.Array], jax.Array]) -> jax.Array:
    square, back = _square(w)
    left, values, right = jnp.linalg.svd(square, full_matrices=False)
    return back(matmul(left * change(values).astype(w.dtype)[None], right)).reshape(w.shape)


def _times(w: jax.Array, factor: Callable[[jax.Array, jax.Array], jax.Array]) -> jax.Array:
    """`w` times `factor(G, I)`, for G its Gram matrix on the shorter side."""
    matrix = _matrix(w).astype(jnp.promote_types(w.dtype, jnp.float32))
    one = jnp.eye(min(matrix.shape), dtype=matrix.dtype)
    if len(matrix) == len(one):
        product = matmul(factor(matmul(matrix, matrix.T), one), matrix)
    else:
        product = matmul(matrix, factor(matmul(matrix.T, matrix), one))
    return product.reshape(w.shape).astype(w.dtype)


def _polar(z: jax.Array) -> jax.Array:
    """`z` with its singular values raised to 1, by Newton–Schulz steps, which are only products.

    Those under a hundredth of the largest get part of the way, and none passes 1.
    """

    def inverse_root(gram: jax.Array, one: jax.Array) -> jax.Array:
        def step(state: tuple[jax.Array, jax.Array], scale: jax.Array) -> tuple[PyTree, None]:
            gram, total = state
            factor = 1.5 * scale * one - 0.5 * scale**3 * gram
            return (matmul(factor, matmul(gram, factor)), matmul(total, factor)), None

        size = norm(gram, 2)
        size = jnp.where(size > 0, size, 1)
        # The ridge keeps rounding from making an eigenvalue negative, which would then grow.
        start = (gram / size + 2e-6 * one) / (1 + 4e-6), one * lax.rsqrt(size)
        return lax.scan(step, start, jnp.array(_scales(), gram.dtype))[0][1]

    return _times(by_peak(z), inverse_root)


def _scales(least: float = 0.01, steps: int = 7) -> list[float]:
    """For each step, the a for which s ↦ (3as − (as)³)/2 takes [least, 1] nearest to 1."""
    scales = []
    for _ in range(steps):
        scales.append(math.sqrt(3 / (1 + least + least**2)))
        least = 1.5 * scales[-1] * least - 0.5 * (scales[-1] * least) ** 3
    return scales
