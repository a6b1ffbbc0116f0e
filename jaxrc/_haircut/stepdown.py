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
from jaxrc._core.numerics import ceil_pow2, floor_pow2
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
    width = floor_pow2(profile().step(ceil_pow2(max(len(order), 32)), 2**15))
    batch = min(ceil_pow2(blocks), max(32, floor_pow2(profile().tile / 4 / plan.size / width)))
    firsts, drawn = range(0, blocks, batch), plan.draws(blocks)

    def advance(columns: np.ndarray, maxima: list[Array]) -> tuple[np.ndarray, list[Array]]:
        """The unadjusted p-values of a tile of columns, and each draw's maximum after it."""
        tile = np.zeros((len(table), width), np.float32)
        own = np.full((2, width), -np.inf, np.float32)
        tile[:, : len(columns)] = table[:, columns]
        own[:, : len(columns)] = statistics[columns], shifts[columns]
        found = [
            _advance(words, first, blocks, tile, own, before, plan=plan)
            for first, before in zip(firsts, maxima, strict=True)
        ]
        reached = np.sum([counts for counts, _ in found], 0)[: len(columns)]
        # The table as it stands counts as one more draw, so no p-value is 0.
        return (reached + 1) / (drawn + 1), [after for _, after in found]

    carried: list[Array] = [np.full((plan.size, batch), -np.inf, np.float32)] * len(firsts)
    ranked, saved = np.empty(len(order)), (0, carried)
    for start in range(0, len(order), width):
        before = carried
        ranked[start : start + width], carried = advance(order[start : start + width], before)
        saved = (start, before) if (ranked[start : start + width] > delta).any() else saved
    ranked = np.maximum.accumulate(ranked[::-1])[::-1]
    if (passed := np.count_nonzero(ranked <= delta)) > 1:  # go back to the last one that passed
        (resume, carried), left = saved, order[: len(order) - passed + 1]
        for start in range(resume, len(left), width):
            _, carried = advance(left[start : start + width], carried)
    maxima = np.concatenate(carried, 1, dtype=float)[:, :blocks].T.ravel()
    rank = drawn - math.floor(delta * (drawn + 1))
    p_values = np.empty_like(ranked)
    p_values[order] = ranked
    return StepDown(p_values, float(np.partition(maxima, rank)[rank]), maxima, plan, blocks)


@compiled
def _advance(
    key: Words, first: Index, blocks: Index, tile: Array, own: Array, maxima: Array, *, plan: Plan
) -> tuple[jax.Array, jax.Array]:
    """Carry the `maxima` (size, batch) of the blocks from `first` on across a tile of columns.

    `own` holds each column's statistic and shift. Also counts, for each column, the draws whose
    maximum so far reaches its statistic.
    """
    signs = plan.signs(key, first, maxima.shape[1])
    sums = jnp.moveaxis(signs.times(jnp.asarray(tile)), 2, 0) + own[1][:, None, None]
    wanted = (signs.indices < blocks)[None]

    def visit(best: jax.Array, column: tuple[jax.Array, Array]) -> tuple[jax.Array, jax.Array]:
        best = jnp.maximum(best, column[0])
        return best, jnp.sum((best >= column[1]) & wanted, dtype=jnp.int32)

    if profile().memory:  # a loop would launch kernels for every column
        best, counts = jax.vmap(visit, (None, 0))(jnp.asarray(maxima), (lax.cummax(sums), own[0]))
        return counts, best[-1]
    last, counts = lax.scan(visit, jnp.asarray(maxima), (sums, own[0]))  # 4 times as fast on a CPU
    return counts, last
