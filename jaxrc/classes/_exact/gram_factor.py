"""A kernel's ball as a linear class, which ascent can search."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrc._core.compiling import compiled
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import matmul
from jaxrc._core.types import Index, Scalar
from jaxrc.classes._exact.gram import GramMatrix
from jaxrc.classes._search.models import affine
from jaxrc.classes.base import Modelled
from jaxrc.sets import Ball

MAX_FACTORED_ROWS = 8192


def kernel_ball(matrix: GramMatrix, unit: Scalar, rows: int) -> Modelled:
    """The values of a kernel's unit ball on the sample are Fw for ‖w‖ ≤ 1, where FFᵀ = G."""
    if rows > MAX_FACTORED_ROWS:
        raise InputError(
            f"ascent over a kernel class factors its Gram matrix, and takes up to "
            f"{MAX_FACTORED_ROWS:,} rows, not {rows:,}; jaxrc.contract has no such limit"
        )
    return affine(_factor(matrix, rows), unit, Ball(), matrix.diagonal.shape)


@compiled
def _factor(matrix: GramMatrix, rows: Index) -> jax.Array:
    index = jnp.arange(len(matrix.diagonal)) % rows  # padding repeats the first rows
    gram = matrix.tile(index, index)
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(gram))
    kept = values > 8 * jnp.finfo(gram.dtype).eps * values[-1]
    vectors, roots = jnp.where(kept[None], vectors, 0), jnp.sqrt(jnp.where(kept, values, 1))[None]
    # This term is 0. Its derivative keeps FFᵀ = G, without the unstable one of eigenvectors.
    change = matmul(gram - lax.stop_gradient(gram), vectors / roots)
    return vectors * roots + change - matmul(vectors, matmul(vectors.T, change)) / 2
