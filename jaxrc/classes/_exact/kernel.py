"""Balls in a reproducing kernel Hilbert space."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrc._core.checks import count, nonnegative, one_of
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.numerics import floor_pow2, root, root_control, rounding_room
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.tracing import in_units
from jaxrc._core.types import Array, Scalar
from jaxrc._data.sample import Sample
from jaxrc._signs import Signs
from jaxrc.classes._exact import gram
from jaxrc.classes._exact.gram import GramMatrix
from jaxrc.classes._exact.gram_checks import NOT_PSD
from jaxrc.classes._exact.gram_factor import MAX_FACTORED_ROWS, kernel_ball
from jaxrc.classes._exact.linear import Linear
from jaxrc.classes._exact.radial import radial
from jaxrc.classes.base import (
    Ellipsoid,
    FunctionClass,
    Modelled,
    Problem,
    ScoreRange,
    Solver,
    Suprema,
    without_padding,
)

NAMES = ("rbf", "linear", "polynomial", "poly", "laplacian", "precomputed")
MAX_ROWS = 2_000_000
MAX_DEGREE = 256


@pytree
class Kernel(FunctionClass):
    """{f : ‖f‖ ≤ radius} in the space of a positive semi-definite kernel k.

    The supremum is radius · √(σᵀGσ), with G_ij = k(x_i, x_j). G is never stored, unless it is
    given. Time grows with n², so n is limited to 2,000,000.

    Args:
        kernel: One of scikit-learn's names: "rbf", exp(−γ‖a − b‖²); "laplacian", exp(−γ‖a − b‖₁);
            "polynomial", (γ⟨a, b⟩ + coef0)^degree; "linear", ⟨a, b⟩; or "precomputed", for which
            `x` is G. Or a JAX function of two rows that gives a number, or of two tables that
            gives a matrix.
        radius: The bound on the norm.
        gamma: γ. The default is 1 / columns.
        degree: The polynomial's degree.
        coef0: The polynomial's constant, which must not be negative.

    Example:
        Two points far apart have G = I, so each supremum is √2 / 2.

        >>> x = [[3.0, 0.0], [0.0, 4.0]]
        >>> round(jaxrc.estimate(jaxrc.Kernel("rbf", gamma=1.0), x, key=0).value, 3)
        0.707
    """

    kernel: str | Callable[[jax.Array, jax.Array], jax.Array] = static(default="rbf")
    radius: Scalar = 1.0
    gamma: Scalar | None = None
    degree: int = static(default=3)
    coef0: Scalar = 1.0
    symmetric = needs_loss = pads = any_law = True

    def __post_init__(self) -> None:
        if not callable(self.kernel):
            one_of("kernel", self.kernel, NAMES)
        if self.gamma is not None and (
            callable(self.kernel) or self.kernel in ("linear", "precomputed")
        ):
            raise InputError("gamma applies only to the rbf, laplacian and polynomial kernels")
        settle(
            self,
            radius=nonnegative("radius", self.radius),
            gamma=None if self.gamma is None else nonnegative("gamma", self.gamma),
            degree=count("degree", self.degree),
            coef0=nonnegative("coef0", self.coef0),
        )
        if self.degree > MAX_DEGREE:
            raise InputError(f"degree is limited to {MAX_DEGREE}, got {self.degree:,}")

    def bind(self, sample: Sample) -> Problem:
        if self.kernel == "linear":
            return Linear(self.radius).bind(sample)
        if sample.rows > MAX_ROWS:
            raise InputError(f"a kernel class takes up to {MAX_ROWS:,} rows, got {sample.rows:,}")
        matrix, unit = self.gram(sample)
        unit = nonnegative("radius", self.radius) * unit

        def scores() -> ScoreRange:
            reach = in_units(root(matrix.diagonal), unit)[: sample.rows]
            return ScoreRange(-reach, reach, "exact").widened(rounding_room(matrix.diagonal.dtype))

        return Problem(
            without_padding(KernelSolver(matrix), sample),
            "unbiased",
            scores,
            unit,
            checked=True,
            width=sample.rows,
            # A block costs one pass over G whatever its size, so larger samples get more draws.
            usual_draws=32 * min(max(256, floor_pow2(sample.rows)), 2048),
            largest_block=4096,
            failure=NOT_PSD + ": σᵀGσ is negative or not finite for some signs σ",
        )

    def model(self, sample: Sample) -> Modelled:
        if self.kernel == "linear":
            return Linear(self.radius).model(sample)
        matrix, unit = self.gram(sample)
        return kernel_ball(matrix, nonnegative("radius", self.radius) * unit, sample.rows)

    def ellipsoid(self, sample: Sample) -> Ellipsoid:
        if self.kernel == "linear":
            return Linear(self.radius).ellipsoid(sample)
        if sample.rows > MAX_FACTORED_ROWS:
            raise InputError(
                f"localize factors the Gram matrix, and takes up to {MAX_FACTORED_ROWS:,} rows, "
                f"not {sample.rows:,}"
            )
        matrix, unit = self.gram(sample)
        return Ellipsoid(_whole(matrix), nonnegative("radius", self.radius) * unit, squared=True)

    def gram(self, sample: Sample) -> tuple[GramMatrix, Scalar]:
        """The Gram matrix divided by unit², and that unit. It has `sample.height` rows."""
        x, height = sample.table, sample.height
        if callable(self.kernel):
            return gram.from_function(self.kernel, x, height)
        if self.kernel == "precomputed":
            return gram.precomputed(x, height)
        gamma = 1 / x.shape[1] if self.gamma is None else nonnegative("gamma", self.gamma)
        if self.kernel in ("rbf", "laplacian"):
            return radial(x, height, gamma, power=2 if self.kernel == "rbf" else 1)
        if self.kernel == "linear":
            return gram.polynomial(*sample.scaled(), 1.0, 0.0, 1)
        return gram.polynomial(
            *sample.scaled(), gamma, nonnegative("coef0", self.coef0), self.degree
        )

    def wants_float64(self, rows: int) -> bool:
        # Nothing is known about how a user's function answers to rescaling or shifting.
        return callable(self.kernel) or super().wants_float64(rows)

    def witness(self, sample: Sample) -> list[str | Array]:
        if callable(self.kernel):
            return super().witness(sample)
        return [f"Kernel {self.kernel} {self.radius} {self.gamma} {self.degree} {self.coef0}"]

    def take(self, x: Array, rows: Array | slice) -> Array:
        return x[rows][:, rows] if self.kernel == "precomputed" else x[rows]


@compiled
def _whole(matrix: GramMatrix) -> jax.Array:
    index = jnp.arange(len(matrix.diagonal))
    return matrix.tile(index, index)


@pytree
class KernelSolver(Solver):
    """Square roots of quadratic forms."""

    matrix: GramMatrix

    def solve(self, signs: Signs, key: Words) -> Suprema:
        diagonal = self.matrix.diagonal
        trace = jnp.sum(diagonal * signs.factor(jnp.arange(signs.rows)) ** 2)
        forms = signs.quadratic(self.matrix.tile, diagonal.dtype)
        # Rounding, in the arithmetic or in a saved matrix, can push a form slightly below 0.
        norms = jnp.where(forms >= -1e-2 * trace, root(forms), jnp.nan)
        return Suprema(norms, norms, root_control(forms, trace))

    def leap(self, factors: Array | None) -> Scalar:
        return 0.0  # a quadratic form of signs has light tails, measured by its own spread

    def batch(self, size: int) -> int:
        return profile().gram_batch(len(self.matrix.diagonal), size)

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        squares = 1 if factors is None else factors**2
        return {"kernel_trace": root(jnp.sum(self.matrix.diagonal * squares))}

    def seconds(self, size: int) -> float:
        return profile().gram_seconds(len(self.matrix.diagonal), size)
