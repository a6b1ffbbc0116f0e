"""The two pure entry points."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._bind import bind
from jaxrc._data.sample import as_array
from jaxrc._errors import InputError
from jaxrc._job import Job
from jaxrc._keys import Key, Words
from jaxrc._numerics import ceil_div
from jaxrc._pytree import is_traced
from jaxrc._results import Estimate
from jaxrc.classes.base import FunctionClass, Solver
from jaxrc.signs import Given, Scheme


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
    traced = bound.sample.traced
    xp = jnp if traced else np
    signs, draws = xp.asarray(signs), len(signs)
    valid = (xp.abs(signs) == 1).reshape(draws, -1).all(1)
    if not traced and not valid.all():
        raise InputError(
            f"signs must be +1 or -1, and row {int(valid.argmin())} holds another value"
        )
    batch = min(draws, problem.solver.batch(1))
    count = ceil_div(draws, batch)
    signs = xp.moveaxis(signs.astype(np.int8).reshape(draws, rows, -1), 1, 2)
    signs = xp.pad(signs, [(0, count * batch - draws), (0, 0), (0, 0)], constant_values=1)
    batches = (batch * xp.arange(count), signs.reshape(count, batch, -1, rows))
    fixed = (problem.solver, problem.weights, bound.sample.key)
    if traced:
        found = jax.lax.map(lambda batch: _solve(*fixed, *batch), batches).ravel()
        return jnp.where(valid, found[:draws] * bound.unit, jnp.nan)
    solve = _solve if problem.solver.on_host else _compiled
    with bound.precision():
        parts = [solve(*fixed, *batch) for batch in zip(*batches, strict=True)]
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.concatenate(parts, dtype=np.float64)[:draws] * bound.unit
    bound.check_finite(result)
    return result


def _solve(solver: Solver, weights: Any, key: Words, first: Any, signs: Any) -> jax.Array:
    blocks, outputs, rows = signs.shape
    values = jnp.asarray(signs, jnp.float32).reshape(-1, rows)
    return solver.solve(Given(first, weights, rows, outputs, blocks, values), key).plus[0]


_compiled = jax.jit(_solve)
