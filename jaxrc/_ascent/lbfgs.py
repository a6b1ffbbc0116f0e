"""L-BFGS with one evaluation a step, so that many runs keep in step under `vmap`.

optax's version searches each line in a loop, in which every run would wait for the slowest. Here a
step that fails is simply tried again shorter.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxrc._core.types import Index

_MEMORY = 8


class _State(NamedTuple):
    """`moves` and `turns` are past changes of the vector and the gradient; `weights` 1/⟨·, ·⟩."""

    vector: jax.Array
    cost: jax.Array
    grad: jax.Array
    move: jax.Array
    stride: jax.Array
    scale: jax.Array
    moves: jax.Array
    turns: jax.Array
    weights: jax.Array
    best: jax.Array
    record: jax.Array


def descend(
    evaluate: Callable[[jax.Array, Index], tuple[jax.Array, jax.Array, jax.Array]],
    start: jax.Array,
    stages: int,
    steps: Index,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Lower a cost that changes by stages, for so many steps in each.

    `evaluate(vector, stage)` gives the cost, its gradient and a value. The result is the last
    vector, the one of the highest finite value, and that value.
    """

    def step(number: Index, old: _State) -> _State:
        fresh = number % steps == 0  # costs from different stages cannot be compared
        move = jnp.where(fresh, 0, old.move)
        vector = old.vector + move
        cost, grad, value = evaluate(vector, number // steps)
        better = jnp.isfinite(value) & (value > old.record)
        sound = jnp.isfinite(cost + _dot(grad, grad))
        taken = sound & (fresh | (cost <= old.cost + 1e-4 * _dot(old.grad, move)))
        turn = jnp.where(sound & ~fresh, grad - old.grad, 0)
        bend, size = _dot(move, turn), _dot(turn, turn)
        curved = taken & (bend > 1e-6 * jnp.sqrt(size * _dot(move, move))) & (size > 1e-30)
        slot, grad = number % _MEMORY, jnp.where(taken, grad, old.grad)
        first = jnp.where(old.scale > 0, old.scale, 0.1 * lax.rsqrt(_dot(grad, grad) + 1e-30))
        new = old._replace(
            vector=jnp.where(taken, vector, old.vector),
            cost=jnp.where(taken, cost, old.cost),
            grad=grad,
            stride=jnp.where(curved | fresh, 1, old.stride * jnp.where(taken, 2, 0.25)),
            scale=jnp.where(curved, bend / size, first),
            moves=_store(old.moves, jnp.where(curved, move, 0), slot),
            turns=_store(old.turns, turn, slot),
            weights=_store(old.weights, jnp.where(curved, 1 / bend, 0), slot),
            best=jnp.where(better, vector, old.best),
            record=jnp.where(better, value, old.record),
        )
        return new._replace(move=-new.stride * _direction(new, slot))

    zero, past = jnp.zeros((), start.dtype), jnp.zeros((_MEMORY, len(start)), start.dtype)
    still, never = jnp.zeros_like(start), zero - jnp.inf
    state = _State(start, zero, still, still, zero, zero, past, past, past[:, 0], start, never)
    state = lax.fori_loop(0, stages * steps, step, state)
    return state.vector, state.best, state.record


def _direction(state: _State, newest: Index) -> jax.Array:
    """The gradient times the estimate of the inverse Hessian, by the two-loop recursion."""
    slots = (newest - jnp.arange(_MEMORY)) % _MEMORY

    def back(z: jax.Array, slot: Index) -> tuple[jax.Array, jax.Array]:
        share = state.weights[slot] * _dot(state.moves[slot], z)
        return z - share * state.turns[slot], share

    def forth(z: jax.Array, each: tuple[Index, jax.Array]) -> tuple[jax.Array, None]:
        slot, share = each
        share = share - state.weights[slot] * _dot(state.turns[slot], z)
        return z + share * state.moves[slot], None

    z, shares = lax.scan(back, state.grad, slots)
    return lax.scan(forth, state.scale * z, (slots, shares), reverse=True)[0]


def _store(past: jax.Array, new: jax.Array, slot: Index) -> jax.Array:
    return lax.dynamic_update_index_in_dim(past, new, slot, 0)


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum(a * b)
