"""The two pure entry points."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.device import tile_elements
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key, Words
from jaxrc._core.numerics import even_step
from jaxrc._core.pytree import is_traced
from jaxrc._core.results import Estimate
from jaxrc._data.sample import as_array
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job
from jaxrc._signs import Given, Scheme
from jaxrc.classes.base import FunctionClass, Solver


def estimate(
    cls: FunctionClass,
    x: Any,
    y: Any = None,
    *,
    key: Key,
    draws: int | None = None,
    signs: Scheme = "auto",
    mask: Any = None,
    block_rows: int = 1,
) -> Estimate:
    """Estimate the empirical Rademacher complexity, E sup_f (1/n) Σ σ_i f(x_i).

    The function is pure: it works under `jit`, `vmap`, `grad` and `scan`, with `draws` and `signs`
    static. There, invalid values give NaN; concrete ones raise `InputError`.

    Args:
        cls: The function class.
        x: One row per example.
        y: One label per example, for classes that involve a loss.
        key: A seed or a JAX key. It fixes the signs on every device.
        draws: The least number of sign vectors. The default depends on the class.
        signs: "hadamard" blocks, "iid" signs, or "exhaustive" enumeration, which takes up to 30
            examples. "auto" enumerates where that is cheap, and otherwise picks the faster one.
        mask: True for the rows that count, for a padded batch. n is then their number.
        block_rows: This many consecutive rows, masked or not, share each sign. It is static. Above
            1 the result is "heuristic", since it no longer estimates the complexity defined above.
    """
    return Job.of(bind(cls, x, y, key=key, mask=mask), draws, signs, block_rows=block_rows).run()


def suprema(cls: FunctionClass, x: Any, signs: Any, y: Any = None, *, key: Key = 0) -> Any:
    """sup_f (1/n) Σ σ_i f(x_i) for each given row σ of `signs`.

    Args:
        cls: The function class.
        x: One row per example. Closed forms are evaluated in its precision.
        signs: ±1, of shape (draws, n), or (draws, n, outputs) for a class with several outputs.
        y: One label per example, for classes that involve a loss.
        key: Seeds the starting points of classes that are solved by ascent.

    Returns:
        Shape (draws,): float64 NumPy for concrete inputs, and a JAX array under a transform.
    """
    signs = as_array("signs", signs)
    bound = bind(cls, x, y, key=key, single=True, traced=is_traced(signs))
    problem, rows = bound.problem, bound.sample.rows
    shape = (rows,) if problem.outputs == 1 else (rows, problem.outputs)
    if signs.shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise InputError(f"signs must have shape (draws, {wanted}), got {signs.shape}")
    draws, fixed = len(signs), (problem.solver, problem.weights, bound.sample.key)
    batch = even_step(draws, min(problem.solver.batch(1), max(32, 2 * tile_elements() // rows)))
    # The last batch overlaps the one before, so that all have one shape.
    starts = np.minimum(np.arange(0, draws, batch), draws - batch)
    repeats = (len(starts) - 1) * batch + np.arange(-draws % batch)
    if bound.sample.traced:

        def solve(first: jax.Array) -> jax.Array:
            return _solve(*fixed, first, jax.lax.dynamic_slice_in_dim(signs, first, batch))

        return jnp.delete(jax.lax.map(solve, starts).ravel(), repeats) * bound.unit
    call = _solve if problem.solver.on_host else _compiled
    with bound.precision():
        parts = [np.asarray(call(*fixed, first, signs[first : first + batch])) for first in starts]
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.delete(np.concatenate(parts, dtype=np.float64), repeats) * bound.unit
    for row in np.flatnonzero(np.isnan(result))[:1]:
        if (np.abs(signs[row]) != 1).any():
            raise InputError(f"signs must be +1 or -1, and row {row} holds another value")
    bound.check_finite(result)
    return result


def _solve(solver: Solver, weights: Any, key: Words, first: Any, signs: Any) -> jax.Array:
    """The suprema for `signs` (blocks, rows, ...), or NaN for a draw that is not all ±1."""
    blocks, rows = signs.shape[:2]
    values = jnp.asarray(signs, jnp.float32).reshape(blocks, rows, -1).swapaxes(1, 2)
    given = Given(first, weights, rows, values.shape[1], blocks, values.reshape(-1, rows))
    faults = jnp.sum(jnp.square(jnp.abs(values) - 1), (1, 2))
    return jnp.where(faults == 0, solver.solve(given, key).plus[0], jnp.nan)


_compiled = jax.jit(_solve)
