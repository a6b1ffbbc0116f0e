"""The two pure entry points."""

import functools
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.compiling import compiled
from jaxrc._core.device import host_buffer, profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key, Words
from jaxrc._core.numerics import even_step
from jaxrc._core.results import Estimate
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array, ArrayLike, Index
from jaxrc._data.sample import Data, as_array
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job
from jaxrc._signs import Given, Law, LawName, Scheme
from jaxrc.classes.base import FunctionClass, Solver


def estimate(
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None = None,
    *,
    key: Key,
    draws: int | None = None,
    signs: Scheme = "auto",
    law: LawName = "rademacher",
    mask: ArrayLike | None = None,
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
        law: "gaussian" makes the σ_i standard normal, which gives the Gaussian complexity. It is
            static, and cannot be enumerated.
        mask: True for the rows that count, for a padded batch. n is then their number.
        block_rows: This many consecutive rows, masked or not, share each sign. It is static. Above
            1 the result is "heuristic", since it no longer estimates the complexity defined above.

    Example:
        On two examples, all four sign vectors are taken. On more, they are drawn at random.

        >>> jaxrc.estimate(jaxrc.Linear(), [[3.0, 0.0], [0.0, 4.0]], key=0)
        Estimate(2.5, unbiased, 4 exhaustive draws)
    """
    binding = bind(cls, x, y, key=key, mask=mask, law=law)
    return Job.of(binding, draws, signs, block_rows=block_rows).run()


def suprema(
    cls: FunctionClass,
    x: Data,
    signs: ArrayLike,
    y: ArrayLike | None = None,
    *,
    key: Key = 0,
    law: LawName = "rademacher",
) -> Annotated[Array, "draws"]:
    """sup_f (1/n) Σ σ_i f(x_i) for each given row σ of `signs`.

    Args:
        cls: The function class.
        x: One row per example. Closed forms are evaluated in its precision.
        signs: ±1, of shape (draws, n), or (draws, n, outputs) for a class with several outputs.
        y: One label per example, for classes that involve a loss.
        key: Seeds the starting points of classes that are solved by ascent.
        law: With "gaussian", `signs` may hold any finite numbers.

    Returns:
        Shape (draws,): float64 NumPy for concrete inputs, and a JAX array under a transform.

    Example:
        The better of two functions, each of which is 1 on one example:

        >>> jaxrc.suprema(jaxrc.Finite(), np.eye(2), signs=[[1, -1], [-1, -1]])
        array([ 0.5, -0.5])
    """
    given = as_array("signs", signs)
    pad = not isinstance(given, jax.Array)  # signs on the device are not copied
    binding = bind(cls, x, y, key=key, single=True, traced=is_traced(given), law=law, pad=pad)
    problem, rows, draws = binding.problem, binding.sample.rows, len(given)
    height = binding.sample.height
    shape = (rows,) if problem.outputs == 1 else (rows, problem.outputs)
    if given.shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise InputError(f"signs must have shape (draws, {wanted}), got {given.shape}")
    batch = even_step(draws, min(binding.batch(1), profile().spelled_batch(height)))
    solve = functools.partial(
        _solve if problem.solver.on_host else _compiled,
        problem.solver,
        binding.sample.key,
        law=binding.law,
    )

    # The last batch overlaps the one before, so that all have one shape.
    def call(first: int, stop: int) -> np.ndarray:
        some = given[stop - batch : stop]
        if height > rows:
            own, some = some, host_buffer((batch, height, *shape[1:]), np.dtype(np.float32))
            some[:, :rows], some[:, rows:] = own, 1
        return np.asarray(solve(stop - batch, some))[first - stop :]

    if binding.sample.traced:
        starts = np.minimum(np.arange(0, draws, batch), draws - batch)
        found = lax.map(lambda at: solve(at, lax.dynamic_slice_in_dim(given, at, batch)), starts)
        repeats = (len(starts) - 1) * batch + np.arange(-draws % batch)
        return jnp.delete(found.ravel(), repeats) * binding.unit
    result = binding.in_units(binding.calls(call, 0, draws, batch))
    for row in np.flatnonzero(np.isnan(result))[:1]:
        if binding.law.distance(jnp.asarray(given[row], np.float32)).any():
            raise InputError(
                f"signs must be {binding.law.values}, and row {row} holds another value"
            )
    binding.check_finite(result)
    return result


def _solve(solver: Solver, key: Words, first: Index, signs: Array, *, law: Law) -> jax.Array:
    """The suprema for `signs` (blocks, rows, ...), or NaN for a draw that the law cannot give."""
    given = Given.of(signs, first, law)
    faults = law.distance(given.values).reshape(given.blocks, -1).sum(1)
    return jnp.where(faults == 0, solver.solve(given, key).plus[0], jnp.nan)


_compiled = compiled(_solve)
