"""Small numerical pieces that every layer shares."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jaxrc._core.tracing import divisor, held
from jaxrc._core.types import Array, Index, Scalar


def matmul(a: Array, b: Array) -> jax.Array:
    """`a @ b` at full precision. A GPU's default is TF32, whose bias does not average out."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def root(square: jax.Array) -> jax.Array:
    """The square root, with value and gradient 0 at and below 0. NaN stays NaN."""
    empty = square <= 0
    return jnp.where(empty, 0, jnp.sqrt(jnp.where(empty, 1, square)))


def norm(z: jax.Array, order: float, axis: int | None = None) -> jax.Array:
    """The Lp norm for `order` in [1, inf], with a finite gradient at 0."""
    if order == 2:
        return root(jnp.sum(z * z, axis))
    size = jnp.abs(z)
    if order == 1:
        return jnp.sum(size, axis)
    if order == float("inf"):
        return jnp.max(size, axis)
    # High powers overflow unless the largest entry is 1.
    peak = lax.stop_gradient(jnp.max(size, axis, keepdims=True))
    total = jnp.sum((size / jnp.where(peak > 0, peak, 1)) ** order, axis)
    return jnp.squeeze(peak, axis) * jnp.where(total == 0, 1, total) ** (1 / order)


def root_control(square: jax.Array, mean: jax.Array) -> jax.Array:
    """The tangent of √q at its known mean, less that tangent's own mean: a control for √q.

    Its coefficient is fixed, not fitted, so subtracting it adds no bias.
    """
    return (square - mean) / divisor(2 * root(mean))


def rounding_room(dtype: DTypeLike) -> float:
    """The share of a computed score by which rounding may have moved it."""
    return 32 * float(jnp.finfo(dtype).eps)


def common_unit(first: Scalar, second: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """A unit for the sum of two sizes, and each in that unit. Gradients go through those two."""
    unit = divisor(held(first + second))
    return unit, first / unit, second / unit


def ceil_div(a: int, b: int) -> int:
    """⌈a / b⌉."""
    return -(-a // b)


def floor_pow2(value: float) -> int:
    """The largest power of two that is at most `value`, or 1."""
    return 1 << (max(int(value), 1).bit_length() - 1)


def ceil_pow2(value: int) -> int:
    """The smallest power of two that is at least `value`."""
    return 1 << (value - 1).bit_length()


def even_step(total: int, most: int, multiple: int = 1) -> int:
    """A step of about `most` or less that cuts `total` into pieces of nearly equal size."""
    return min(total, multiple * ceil_div(total, ceil_div(total, most) * multiple))


def fold_pieces[T](total: int, step: int, visit: Callable[[T, Index, int], T], state: T) -> T:
    """Apply `visit(state, start, size)` to each piece of `range(total)`; `size` is static."""
    whole, rest = divmod(total, step)
    if whole == 1:
        state = visit(state, 0, step)
    elif whole:
        body = jax.checkpoint(lambda i, state: visit(state, i * step, step), prevent_cse=False)
        state = lax.fori_loop(0, whole, body, state)
    return visit(state, whole * step, rest) if rest else state


def map_pieces[T](total: int, step: int, visit: Callable[[Index, int], T]) -> T:
    """Stack `visit(start, size)` over the pieces of `range(total)`; `size` is static."""
    whole, rest = divmod(total, step)
    parts = []
    if whole == 1:
        parts.append(jax.tree.map(lambda leaf: leaf[None], visit(0, step)))
    elif whole:
        body = jax.checkpoint(lambda start: visit(start, step), prevent_cse=False)
        parts.append(lax.map(body, step * jnp.arange(whole)))
    if rest:
        parts.append(jax.tree.map(lambda leaf: leaf[None], visit(whole * step, rest)))
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)
