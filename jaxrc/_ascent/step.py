"""The default step, as an optax transformation."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxrc._core.checks import count, nonnegative
from jaxrc._core.errors import InputError
from jaxrc._core.tracing import imported_optax
from jaxrc._core.types import PyTree, Scalar
from jaxrc.sets import Layout

if TYPE_CHECKING:
    import optax

_LAST = 0.02


def support_steps(
    constraint: PyTree, steps: int, first: Scalar = 2.0
) -> "optax.GradientTransformation":
    """Minimise over `constraint` with no learning rate, from a feasible start.

    With v the support point of the negated gradient, a step takes w to (w + t·v) / c. The stride t
    falls geometrically from `first` to 0.02 over `steps`. The divisor c is 1 + t, which makes it a
    Frank-Wolfe step, or for a ball the least c ≥ 1 that keeps the result inside. A spectral ball
    uses matrix products in place of an SVD. Iterates stay feasible, and neither the size of the
    gradient nor that of a ball matters. Frozen leaves get no update.

    Adam followed by projection, in contrast, comes to rest where the rescaled gradient is normal
    to the set, which is not where the gradient is.

    Example:
        >>> optimizer = jaxrc.support_steps(jaxrc.sets.Ball(1.0), steps=10)
        >>> w, gradient = jnp.zeros(2), jnp.array([-3.0, -4.0])
        >>> updates, state = optimizer.update(gradient, optimizer.init(w), w)
        >>> np.allclose(optax.apply_updates(w, updates), [0.6, 0.8])
        True
    """
    optax = imported_optax()
    steps, first = count("steps", steps), nonnegative("first", first)

    def init(params: PyTree) -> PyTree:
        return optax.ScaleByScheduleState(jnp.zeros((), jnp.int32))

    def update(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        if params is None:
            raise InputError(
                "support_steps needs the parameters: call update(grads, state, params)"
            )
        layout = Layout.of(constraint, params)
        parts = zip(
            layout.sets, layout.gather(params), layout.of_changes.gather(grads), strict=True
        )
        stride = stride_at(first, jnp.minimum(state.count / steps, 1))
        moves = [
            each.advance(w, -grad, jnp.asarray(stride, w.dtype)) - w for each, w, grad in parts
        ]
        updates = layout.of_changes.scatter(moves, jax.tree.map(jnp.zeros_like, grads))
        return updates, optax.ScaleByScheduleState(optax.safe_increment(state.count))

    return optax.GradientTransformation(init, update)


def stride_at(first: Scalar, done: jax.Array) -> jax.Array:
    """The stride after the share `done` of the steps."""
    return first ** (1 - done) * _LAST**done
