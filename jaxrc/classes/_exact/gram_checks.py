"""Cheap tests that refuse a matrix that is plainly not a Gram matrix."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.compiling import compiled
from jaxrc._core.numerics import matmul
from jaxrc._core.tracing import require
from jaxrc._core.types import Scalar
from jaxrc._data.resident import DeviceMatrix

NOT_PSD = "the Gram matrix is not positive semi-definite"

_SLACK = 1e-3  # of the largest entry: enough for a matrix that was saved with few digits
# A negative eigenvalue keeps the residual above this. Far below it, underflow gives sums any sign.
_CONVERGED = 1e-16
_FAULTS = (
    "the Gram matrix holds NaN or infinity",
    "the Gram matrix is not symmetric, so it is not positive semi-definite",
    f"{NOT_PSD}: an entry on its diagonal is negative",
    f"{NOT_PSD}: an entry is larger than any on its diagonal (is it a matrix of distances?)",
    f"{NOT_PSD}: it has a negative eigenvalue",
)


def check_gram(table: DeviceMatrix) -> Scalar:
    """Return 1 if the tests pass. Otherwise raise, or under a trace return NaN.

    A factorisation would settle the matter, but costs n³ where the estimate costs n².
    """
    faults = _faults(table)
    return require(~faults.any(), lambda: _FAULTS[faults.argmax()])


def tolerance(rows: int, peak: Scalar, trace: Scalar) -> Scalar:
    """How far below 0 an eigenvalue may lie, for a matrix with this largest entry and trace."""
    return _SLACK * peak * max(1, rows**0.5 / 10) + 1e-6 * trace


@compiled
def _faults(table: DeviceMatrix) -> jax.Array:
    gram = lax.stop_gradient(table).dense()
    rows, diagonal = len(gram), jnp.diagonal(gram)
    peak = jnp.maximum(gram.max(), -gram.min())
    probe = jnp.asarray(np.random.default_rng(0).standard_normal(rows), gram.dtype)
    image = matmul(gram, probe)
    skew = jnp.abs(image - matmul(probe, gram)).max()
    shift = tolerance(rows, peak, diagonal.sum())

    def descend(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        """A step of conjugate gradients, which meets negative curvature if there is much."""
        residual, direction, found = state
        bent = matmul(gram, direction) + shift * direction
        curvature, before = jnp.sum(direction * bent), jnp.sum(residual**2)
        residual = residual - before / curvature * bent
        direction = residual + jnp.sum(residual**2) / before * direction
        return residual, direction, found | ((curvature < 0) & (before > _CONVERGED))

    steps = 48 if rows <= 512 else 16 if rows <= 2048 else 6
    *_, negative = lax.fori_loop(0, steps, descend, (probe, probe, jnp.array(False)))
    return jnp.stack(
        [
            ~jnp.isfinite(image).all(),
            skew > tolerance(rows, peak, 0),
            diagonal.min() < -_SLACK * peak,
            peak > diagonal.max() * (1 + _SLACK),
            negative,
        ]
    )
