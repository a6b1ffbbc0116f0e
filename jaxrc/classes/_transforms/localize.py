"""The functions of a class that are small on the sample."""

__lazy_modules__ = ["scipy.linalg.lapack"]

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from scipy.linalg.lapack import dgejsv

from jaxrc._core.checks import nonnegative
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.numerics import ceil_pow2, matmul, root, root_control, rounding_room
from jaxrc._core.pytree import pytree, settle
from jaxrc._core.tracing import arrays_for, divisor, held, in_units, is_traced, known, require
from jaxrc._core.types import Array, Index, Scalar
from jaxrc._data.matrix import Powers
from jaxrc._data.padding import padded
from jaxrc._data.resident import DeviceMatrix
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import check_finite, float64_if, is_wide, working_dtype
from jaxrc._signs import Signs
from jaxrc.classes._exact.finite import Finite
from jaxrc.classes._exact.gram_checks import NOT_PSD
from jaxrc.classes.base import FunctionClass, PaddedTransform, Problem, ScoreRange, Solver, Suprema

MAX_ENTRIES = 2**27
_TOO_FINE = (
    "localize cannot resolve this level: the class is so much longer in some directions than in "
    "others that rounding hides the short ones. Standardise the columns of x, or lower the radius"
)


class EmptyError(InputError):
    """No function of a finite class is within the level."""


def localize(cls: FunctionClass, level: Scalar) -> "Localized":
    """{f in `cls` : (1/n) Σ f(x_i)² ≤ `level`}, whose complexity is the local one.

    It is exact for a finite class, for `Kernel`, and for `Linear` with a Euclidean ball, one output
    and no intercept. Other classes are refused. Which functions it holds depends on the sample, so
    `certify` refuses it.

    Example:
        The columns have the mean squares 0.5 and 8, so one function is left at level 1.

        >>> cls = jaxrc.localize(jaxrc.Finite(), level=1.0)
        >>> jaxrc.estimate(cls, [[1.0, 0.0], [0.0, 4.0]], key=0).value
        0.0
    """
    if isinstance(cls, Localized):
        level = nonnegative("level", level)
        return Localized(cls.inner, arrays_for(level, cls.level).minimum(level, cls.level))
    return Localized(cls, level)


@pytree
class Localized(PaddedTransform):
    """The functions of `inner` whose mean square on the sample is at most `level`."""

    inner: FunctionClass
    level: Scalar
    depends_on_sample = "localize picks functions by their size on the sample"
    takes_sources = False
    any_law = True

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(self, level=nonnegative("level", self.level))

    def bind(self, sample: Sample) -> Problem:
        return self.at_levels(sample)(nonnegative("level", self.level))

    def at_levels(self, sample: Sample, many: bool = False) -> Callable[[Scalar], Problem]:
        """The problem at any level, after the work that all share. `many` share programs too."""
        if not self.tabulated:
            return functools.partial(_ball_problem, sample, *_axes(self.inner, sample))
        table = self.inner.values(sample)
        squares = _mean_squares(table, sample.kept)
        return lambda level: Finite().bind(
            dataclasses.replace(sample, x=_within(table, squares, level, many))
        )

    @property
    def tabulated(self) -> bool:
        return self.inner.tabulated

    @property
    def symmetric(self) -> bool:
        return self.inner.symmetric or not self.tabulated

    def values(self, sample: Sample, vector: bool = False) -> Array:
        if vector:
            raise InputError("localize takes functions with one value for each example")
        table = self.inner.values(sample)
        return _within(table, _mean_squares(table, sample.kept), nonnegative("level", self.level))

    def witness(self, sample: Sample) -> list[str | Array]:
        return [*super().witness(sample), f"level {self.level}"]


def _mean_squares(table: Array, kept: Array | None) -> Annotated[Array, "functions"]:
    """Each column's mean square over the rows that count, less what rounding may have added."""
    valid, xp = check_finite(table), arrays_for(table, kept)
    dtype = np.dtype(np.float64) if xp is np else working_dtype(table.dtype)
    counts = xp.ones(len(table), dtype) if kept is None else xp.asarray(kept, dtype)
    step = profile().rows(table.shape) if xp is np else len(table)
    with np.errstate(over="ignore"):
        pieces = (slice(at, at + step) for at in range(0, len(table), step))
        sums = sum(((xp.asarray(table[at], dtype) * counts[at, None]) ** 2).sum(0) for at in pieces)
    return valid * sums / counts.sum() * (1 - rounding_room(dtype))


def _within(table: Array, squares: Array, level: Scalar, many: bool = False) -> Array:
    """The columns within the level. Repeats fill a trace's shape, or one that `many` can share."""
    inside = squares <= level
    if not is_traced(inside):
        if not inside.any():
            raise EmptyError(
                f"no function has a mean square of {level:g} or less on this sample: the least is "
                f"{squares.min():.6g}"
            )
        found = np.flatnonzero(inside)
        return table[
            :, np.resize(found, min(ceil_pow2(len(found)), len(inside))) if many else found
        ]
    table = jnp.asarray(table, working_dtype(table.dtype))
    stand_in = jnp.where(inside.any(), table[:, inside.argmax(), None], jnp.nan)
    return jnp.where(inside[None], table, stand_in)


def _axes(cls: FunctionClass, sample: Sample) -> tuple[jax.Array, Array, Scalar]:
    """The ellipsoid of values: its orthonormal axes, their lengths, and the lengths' unit.

    The lengths have three rows: as found, and the least and the most that rounding leaves possible.
    A low level is decided by the short axes, so outside a trace they are found in float64. Any
    padding is of zeros.
    """
    x, dtype = sample.array, working_dtype(sample.x.dtype)
    if x.size > MAX_ENTRIES:
        raise InputError(f"localize factors x, and takes up to {MAX_ENTRIES:,} entries: {x.shape}")
    if not sample.traced and not is_wide(x.dtype):
        sample = dataclasses.replace(sample, x=np.asarray(x, np.float64))
    with float64_if(not sample.traced):
        matrix, unit, squared = cls.ellipsoid(sample)
    xp = arrays_for(matrix, sample.kept)
    matrix = xp.asarray(matrix, np.float64 if xp is np else None)
    matrix = matrix[: sample.rows, : sample.rows if squared else None]
    if sample.kept is not None:
        kept = xp.asarray(sample.kept, matrix.dtype)
        matrix = matrix * kept[:, None] * (kept[None] if squared else 1)
    if squared:
        sizes, axes = xp.linalg.eigh(matrix)
        unit, scales = unit * require(sizes[0] >= -1e-2 * sizes.sum(), NOT_PSD), sizes[-1]
    else:
        axes, sizes, scales = _singular(matrix)
    noise = xp.finfo(matrix.dtype).eps * scales
    real, hidden = sizes > 4 * noise, xp.minimum(abs(sizes), 4 * noise) + noise / len(sizes)
    least, most = (sizes - noise) * (sizes > 64 * noise), xp.where(real, sizes + noise, hidden)
    sizes = xp.stack([sizes * real, held(least), held(most)])
    lengths = xp.where(sizes > 0, xp.where(sizes > 0, sizes, 1) ** (0.5 if squared else 1), 0)
    count = sample.height if squared else min(sample.height, matrix.shape[1])
    axes = jnp.asarray(padded(axes, (sample.height, count)), dtype)
    return axes, padded(lengths, (3, count)), unit


def _singular(matrix: Array) -> tuple[Array, Array, Array]:
    """The left singular vectors, the singular values, and the sizes at which those were rounded."""
    xp, tall = arrays_for(matrix), len(matrix) >= matrix.shape[1]
    if xp is np and len(matrix) > 2 * matrix.shape[1]:
        # Several times quicker, with eight digits left if no axis is far shorter than the rest.
        squares, turn = np.linalg.eigh(matrix.T @ matrix)
        if squares[0] > 1e-8 * squares[-1]:
            return matrix @ (turn / squares**0.5), squares**0.5, squares[-1] ** 0.5
    if xp is np and (peaks := abs(matrix).max(0)).max() > 1e8 * peaks[peaks > 0].min(initial=1):
        # Jacobi's method is slower, but rounds each column at its own size.
        sizes, *sides, work, _, _ = dgejsv(matrix if tall else matrix.T, joba=2, jobp=0)
        axes, turn = sides if tall else sides[::-1]
        return axes, sizes * (work[0] / work[1]), np.linalg.norm(matrix, axis=0) @ abs(turn)
    axes, sizes, _ = xp.linalg.svd(matrix, full_matrices=False)
    return axes, sizes, sizes[0]


def _ball_problem(
    sample: Sample, axes: jax.Array, lengths: Array, unit: Scalar, level: Scalar
) -> Problem:
    xp = arrays_for(lengths, unit, level, sample.kept)
    rows = sample.rows if sample.kept is None else known(sample.kept.sum().astype(float))
    # The class is the part of the ellipsoid inside the sphere of radius `reach`.
    lengths, reach = xp.asarray(lengths) * unit, rows**0.5 * level**0.5
    (least, shortest, longest), lengths = xp.minimum(lengths, reach), lengths[0]
    size = divisor(known(held(least.max())))
    low, high = (((each / size) ** 2).sum() for each in (shortest, longest))
    valid = require(high - low <= xp.finfo(least.dtype).eps ** (1 / 3) * low, _TOO_FINE)
    parts = [(least / xp.where(least > 0, whole, 1)) ** 2 for whole in (reach, lengths)]
    parts = [(least / size) ** 2, *(xp.where(least > 0, part, 1) for part in parts)]
    shape = _Lens(*(jnp.asarray(part, axes.dtype) for part in parts))

    def scores() -> ScoreRange:
        far = in_units(shape.support(axes**2), size)[: sample.rows]
        return ScoreRange(-far, far, "exact").widened(rounding_room(axes.dtype))

    return Problem(
        _LensSolver(DeviceMatrix(axes, dtype=axes.dtype), shape),
        "unbiased",
        scores,
        size * valid,
        checked=True,
        largest_block=2048,
    )


@pytree
class _Lens:
    """An ellipsoid with half-axes a_j, cut by a sphere of radius ρ.

    Its support at z is the least over μ > 0 of √((1 + μ) Σ z_j² / (1/ρ² + μ/a_j²)). With
    m_j = min(a_j, ρ), the fields hold m², (m/ρ)² and (m/a)², which cannot overflow.
    """

    least: jax.Array
    sphere: jax.Array
    ellipsoid: jax.Array

    def weights(self, squares: jax.Array) -> jax.Array:
        """What multiplies each z_j² at the best μ, for rows of z² (draws, axes)."""
        lens, squares = lax.stop_gradient((self, squares))
        sphere, ellipsoid = lens.sphere[None], lens.ellipsoid[None]
        slopes = squares * (lens.least * (lens.sphere - lens.ellipsoid))[None]

        def halve(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            at, step = state
            slope = jnp.sum(slopes / (sphere + jnp.exp(at) * ellipsoid) ** 2, 1, keepdims=True)
            return jnp.where(slope > 0, at - step, at + step), step / 2

        # Between ε and 1/ε some μ is within rounding of the best, and near it the error is squared.
        digits = jnp.finfo(squares.dtype).nmant
        start = jnp.zeros_like(squares[:, :1]), jnp.asarray(digits * math.log(2) / 2, squares.dtype)
        mu = jnp.exp(lax.fori_loop(0, digits // 2 + 4, halve, start)[0])
        return (1 + mu) * self.least[None] / (self.sphere[None] + mu * self.ellipsoid[None])

    @compiled
    def support(self, squares: jax.Array) -> jax.Array:
        """The support at each row of z, from z²."""
        return root(jnp.sum(squares * self.weights(squares), 1))


@pytree
class _LensSolver(Solver):
    """The support of `lens` at the signs' coordinates along `axes`."""

    axes: DeviceMatrix
    lens: _Lens

    def solve(self, signs: Signs, key: Words) -> Suprema:
        squares = self.axes.measure(signs, Partial(_squared_sums), False, Powers())[0]
        usual = self._usual(signs.factors)
        # With μ held at its best value for the mean of z², the form has a known mean.
        weights = self.lens.weights(usual)[0]
        control = root_control(matmul(squares, weights), jnp.sum(usual[0] * weights))
        found, control = (v.reshape(signs.size, -1) for v in (self.lens.support(squares), control))
        return Suprema(found, found, control)

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        usual = self._usual(factors)
        mendelson = root(2 * jnp.sum(usual[0] * self.lens.least))
        return {"jensen": self.lens.support(usual)[0], "mendelson": mendelson}

    def _usual(self, factors: Array | None) -> Annotated[jax.Array, "1 axes"]:
        """E z²."""
        if factors is None:
            return jnp.ones_like(self.lens.least)[None]
        return self.axes.squares(jnp.asarray(factors, self.axes.dtype), centre=False)[0][None]

    def leap(self, factors: Array | None) -> Scalar:
        return 0.0  # within √2 of the root of a quadratic form, which has light tails

    def batch(self, size: int) -> int:
        return min(self.axes.batch(size, 1), profile().search_batch(size * self.axes.shape[1]))

    def seconds(self, size: int) -> float:
        rows, columns = self.axes.shape
        return profile().table_seconds(rows, columns, 16 * size)


def _squared_sums(signs: Signs, shares: jax.Array, _: None, column: Index) -> jax.Array:
    return signs.unfold(shares).reshape(signs.size * signs.lanes, -1) ** 2
