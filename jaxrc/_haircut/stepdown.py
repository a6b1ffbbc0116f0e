"""Romano and Wolf's step-down test, on signed sums of the columns of a table."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.checks import count
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key, Words, key_words
from jaxrc._core.numerics import ceil_div, ceil_pow2, floor_pow2
from jaxrc._core.types import Array, Index
from jaxrc._signs import MAX_BLOCK, Plan, choose_plan
from jaxrc._studies.quantile import LEAST_BEYOND, MAX_DRAWS, USUAL_BEYOND

_USUAL_DRAWS = 8192


class StepDown(NamedTuple):
    """What the test found.

    Attributes:
        p_values: For each column, adjusted for the search among all of them.
        critical: A column passes if and only if its statistic is above this.
        maxima: The draws of which that is a quantile, one block of signs after another.
        plan, blocks: How the signs were drawn.
    """

    p_values: np.ndarray
    critical: float
    maxima: np.ndarray
    plan: Plan
    blocks: int


def step_down(
    table: np.ndarray,
    statistics: np.ndarray,
    shifts: np.ndarray,
    *,
    key: Key,
    delta: float,
    draws: int | None,
) -> StepDown:
    """Compare each statistic with the largest Σ σ_t table[t, j] + shifts[j] among no better ones.

    Once a column has passed it is no longer a candidate for luck, so the next has less to beat.
    """
    if draws is None:
        draws = math.ceil(max(_USUAL_DRAWS, USUAL_BEYOND / delta))
    if not (least := math.ceil(LEAST_BEYOND / delta)) <= count("draws", draws) <= MAX_DRAWS:
        raise InputError(
            f"draws must lie between {least:,} and {MAX_DRAWS:,} at delta = {delta:g}, "
            f"got {count('draws', draws):,}"
        )
    plan, blocks = choose_plan("hadamard", len(table), 1, draws, usual=0, largest_block=MAX_BLOCK)
    order, words = np.argsort(statistics, kind="stable"), key_words(key)
    drawn = plan.draws(blocks)
    width = floor_pow2(profile().step(ceil_pow2(max(len(order), 32)), 4 * max(drawn, 8192), 2))
    batch = min(ceil_pow2(blocks), max(32, floor_pow2(profile().tile / 4 / plan.size / width)))
    carried: list[Array] = [np.full((plan.size, batch), -np.inf, np.float32)]
    carried *= ceil_div(blocks, batch)
    ranked, step, kept = np.empty(len(order)), 0, carried
    for start in range(0, len(order), width):  # from the worst column to the best
        columns = order[start : start + width]
        tile = np.zeros((len(table), width), np.float32)
        own = np.full((2, width), -np.inf, np.float32)
        tile[:, : len(columns)] = table[:, columns]
        own[:, : len(columns)] = statistics[columns], shifts[columns]
        found = [
            _advance(words, i * batch, blocks, tile, own, before, plan=plan)
            for i, before in enumerate(carried)
        ]
        counts, running, carried = map(list, zip(*found, strict=True))
        # The table as it stands counts as one more draw, so no p-value is 0.
        ranked[start : start + width] = (np.sum(counts, 0)[: len(columns)] + 1) / (drawn + 1)
        # The critical value is that of the weakest column that passes, or else of the best.
        failed = start + np.flatnonzero(ranked[start : start + width] > delta)
        step = min(failed.max(initial=step - 1) + 1, len(order) - 1)
        kept = running if step >= start else kept
    ranked = np.maximum.accumulate(ranked[::-1])[::-1]
    maxima = np.hstack([np.asarray(each)[step % width] for each in kept], dtype=float)
    maxima = maxima[:, :blocks].T.ravel()
    rank = drawn - math.floor(delta * (drawn + 1))
    p_values = np.empty_like(ranked)
    p_values[order] = ranked
    return StepDown(p_values, float(np.partition(maxima, rank)[rank]), maxima, plan, blocks)


@compiled
def _advance(
    key: Words, first: Index, blocks: Index, tile: Array, own: Array, before: Array, *, plan: Plan
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Carry each draw's maximum `before` across a tile of columns, from block `first` on.

    `own` holds each column's statistic and shift. Gives the number of draws whose maximum so far
    reaches each statistic, those maxima (width, size, batch), and the last of them.
    """
    signs = plan.signs(key, first, before.shape[1])
    sums = jnp.moveaxis(signs.times(jnp.asarray(tile)), 2, 0) + own[1][:, None, None]
    wanted, start = (signs.indices < blocks)[None], jnp.asarray(before)

    def visit(
        best: jax.Array, column: tuple[jax.Array, Array]
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        best = jnp.maximum(best, column[0])
        return best, (jnp.sum((best >= column[1]) & wanted, dtype=jnp.int32), best)

    if profile().memory:  # a loop would launch kernels for every column
        _, (counts, running) = jax.vmap(visit, (None, 0))(start, (lax.cummax(sums), own[0]))
    else:  # four times as fast on a CPU
        _, (counts, running) = lax.scan(visit, start, (sums, own[0]))
    return counts, running, running[-1]
