"""The default step, as an optax transformation."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxrc._core.checks import count, nonnegative
from jaxrc._core.errors import InputError
from jaxrc._core.types import Scalar
from jaxrc.sets import Layout, Set

if TYPE_CHECKING:
    import optax

_LAST = 0.02


def support_steps(
    constraint: Any, steps: int, first: Scalar = 2.0
) -> "optax.GradientTransformation":
    """Minimise over `constraint` with no learning rate, from a feasible start.

    With v the support point of the negated gradient, a step takes w to (w + t·v) / c. The stride t
    falls geometrically from `first` to 0.02 over `steps`. The divisor c is 1 + t, which makes it a
    Frank-Wolfe step, or for a ball the least c ≥ 1 that keeps the result inside. Iterates stay
    feasible, and neither the size of the gradient nor that of a ball matters. Frozen leaves get no
    update.

    Adam followed by projection, in contrast, comes to rest where the rescaled gradient is normal
    to the set, which is not where the gradient is.
    """
    import optax  # slow to import, and exact classes never get here

    steps, first = count("steps", steps), nonnegative("first", first)

    def init(params: Any) -> optax.ScaleByScheduleState:
        return optax.ScaleByScheduleState(jnp.zeros((), jnp.int32))

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if params is None:
            raise InputError(
                "support_steps needs the parameters: call update(grads, state, params)"
            )
        layout = Layout.of(constraint, params)
        parts = zip(layout.sets, layout.gather(params), layout.gather(grads), strict=True)
        done = jnp.minimum(state.count / steps, 1)
        stride = first ** (1 - done) * _LAST**done
        moves = [_step(each, w, -grad, stride) - w for each, w, grad in parts]
        updates = layout.scatter(moves, jax.tree.map(jnp.zeros_like, grads))
        return updates, optax.ScaleByScheduleState(optax.safe_increment(state.count))

    return optax.GradientTransformation(init, update)


def _step(each: Set, w: jax.Array, direction: jax.Array, stride: Any) -> jax.Array:
    stride = jnp.asarray(stride, w.dtype)
    moved = w + stride * each.support_point(direction)
    gauge = each.gauge(moved)
    return moved / (1 + stride if gauge is None else jnp.fmax(gauge, 1))
