"""Losses of a vector of scores s, one for each of C classes, and a label y in 0, …, C − 1.

Their constants are for the Euclidean norm; docs/losses.md has the proofs.
"""

from types import ModuleType
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.tracing import imported_optax, is_traced
from jaxrc._core.types import Array
from jaxrc.losses._loss import Loss, chain
from jaxrc.losses._step import Step


def _width(lo: Array, hi: Array) -> tuple[ModuleType, Array, float]:
    """The array module, an upper bound on hi − lo, and a factor that covers a few roundings."""
    xp: ModuleType = jnp if is_traced(lo, hi) else np
    slack = 1 + 16 * float(xp.finfo((hi - lo).dtype).eps)
    return xp, (hi - lo) * slack, slack


def _cross_entropy(scores: Annotated[jax.Array, "classes"], label: jax.Array) -> jax.Array:
    return imported_optax().losses.softmax_cross_entropy_with_integer_labels(
        scores, label.astype(int)
    )


def _cross_entropy_bounds(lo: Array, hi: Array, classes: int) -> tuple[Array, Array, Array]:
    xp, width, slack = _width(lo, hi)
    others = float(np.log(classes - 1))
    against = others * slack + width  # the greatest log-odds against the label
    odds = xp.exp(-against)
    least = xp.log1p(xp.exp(others / slack - width)) / slack
    return 2**0.5 * slack / (1 + odds), least, (against + xp.log1p(odds)) * slack


def _margin(scores: Annotated[jax.Array, "classes"], label: jax.Array) -> jax.Array:
    own = jnp.arange(len(scores)) == label.astype(int)
    return jnp.sum(jnp.where(own, scores, 0.0)) - jnp.max(jnp.where(own, -jnp.inf, scores))


def _margin_bounds(lo: Array, hi: Array, classes: int) -> tuple[Array, Array, Array]:
    xp, width, slack = _width(lo, hi)
    return xp.full_like(width, 2**0.5 * slack), -width, width


def softmax_cross_entropy() -> Loss:
    """ln Σ_j exp(s_j) − s_y. Its constant is √2·(1 − p), for the least probability p of class y.

    Example:
        >>> print(f"{jaxrc.losses.softmax_cross_entropy()(jnp.zeros(2), 0):.3f}")  # ln 2
        0.693
    """
    step = Step(_cross_entropy, label="class", closed_form=_cross_entropy_bounds)
    return chain("softmax_cross_entropy", step)


def multiclass_margin() -> Loss:
    """s_y − max_{j ≠ y} s_j, with the constant √2. Any margin loss may follow it.

    Example:
        >>> print(jaxrc.losses.multiclass_margin()(jnp.array([1.0, 3.0]), 1))
        2.0
    """
    return chain("multiclass_margin", Step(_margin, label="class", closed_form=_margin_bounds))
