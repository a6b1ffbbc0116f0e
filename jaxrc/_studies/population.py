"""The population complexity, and the bound in expectation that it gives."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxrc._core.checks import count
from jaxrc._core.device import tile_elements
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key, Words, key_words, subkey
from jaxrc._core.numerics import ceil_div, even_step
from jaxrc._core.pinned import stamp
from jaxrc._core.pytree import is_staging, is_traced, pytree, static
from jaxrc._core.results import FROM_ABOVE, Estimate
from jaxrc._data.scaling import float64_if, host_peak
from jaxrc._engine.bind import bind, make_sample
from jaxrc._engine.job import Job
from jaxrc._signs import Scheme
from jaxrc.classes.base import FunctionClass, check_class

_DATA, _SIGNS = 32, 33  # purposes of subkeys
MAX_SAMPLES = 10_000_000


@pytree
class PopulationEstimate(Estimate):
    """An estimate of the complexity's mean over samples of `n` examples.

    `blocks` is the number of samples, whose spread gives the error bar. So that counts the noise
    of the data and of the signs together.
    """

    n: int = static(kw_only=True)

    __repr__ = Estimate.__repr__


@dataclasses.dataclass(frozen=True)
class ExpectedGap:
    """E sup_f (risk − empirical risk) ≤ 2R, for a bounded loss class on samples of `n` examples.

    This bounds an average over samples. On one sample the gap can be larger, with no stated
    probability: for that, use `jaxrc.certify`.
    """

    population: PopulationEstimate

    @property
    def value(self) -> float:
        """The estimate of 2R."""
        return 2 * float(self.population.value)

    @property
    def stderr(self) -> float:
        """Its standard error."""
        return 2 * float(self.population.stderr)

    def __repr__(self) -> str:
        shown = " ± ".join(map(self.population.digits, (self.value, self.stderr)))
        return (
            f"ExpectedGap(on average over samples of {self.population.n:,}, sup (risk − empirical "
            f"risk) ≤ {shown}; an expectation, not a certificate)"
        )


def population(
    cls: FunctionClass,
    draw_sample: Callable[[jax.Array, int], Any],
    n: int,
    *,
    key: Key,
    samples: int = 128,
    draws: int | None = None,
    signs: Scheme = "auto",
) -> PopulationEstimate:
    """Estimate the population complexity: the empirical one, averaged over fresh samples.

    Args:
        cls: The function class.
        draw_sample: A JAX function of (key, n) that gives x, or (x, y). It is vmapped.
        n: The examples in one sample.
        key: Seeds the samples and the signs.
        samples: How many to draw.
        draws: Sign vectors for each sample. The default is 1/32 of that of `estimate`.
        signs: As for `estimate`.
    """
    if not callable(draw_sample):
        raise InputError(
            "draw_sample must be a function of (key, n); for data, use jaxrc.subsample"
        )
    return _average(cls, Partial(draw_sample), count("n", n), key, samples, draws, signs)


def subsample(
    cls: FunctionClass,
    x: Any,
    y: Any = None,
    *,
    n: int,
    key: Key,
    samples: int = 128,
    draws: int | None = None,
    signs: Scheme = "auto",
) -> PopulationEstimate:
    """The complexity averaged over subsets of `n` of the examples, drawn without replacement.

    It stands in for `population` where there is only one data set. Its error bar leaves out the
    noise of that data set, so the result is "heuristic".
    """
    sample, _ = make_sample(cls, x, y)
    if count("n", n) > sample.rows:
        raise InputError(f"n must be at most the {sample.rows:,} rows of x, got {n:,}")
    x = np.asarray(sample.array)
    host_peak(x)
    # One data set is small enough to keep all its digits.
    with float64_if(x.dtype.itemsize >= 8):
        draw = Partial(_subset, cls, jnp.asarray(x), None if y is None else jnp.asarray(sample.y))
        found = _average(cls, draw, int(n), key, samples, draws, signs)
    note = f"subsampled from {sample.rows:,} fixed examples, whose own noise the error bar omits"
    return dataclasses.replace(found, kind="heuristic", notes=(*found.notes, note))


def symmetrization(found: PopulationEstimate) -> ExpectedGap:
    """The ghost-sample bound 2R, from the `population` complexity of a bounded loss class."""
    if not isinstance(found, PopulationEstimate):
        raise InputError(
            "symmetrization takes the result of jaxrc.population; for one sample, use jaxrc.certify"
        )
    if found.kind not in FROM_ABOVE:
        raise InputError(
            f'a "{found.kind}" estimate is no upper bound: take jaxrc.population of a class '
            "with exact suprema, or of contract(loss, cls)"
        )
    return ExpectedGap(found)


def _subset(cls: FunctionClass, x: jax.Array, y: Any, key: jax.Array, n: int) -> tuple[Any, Any]:
    rows = jax.random.choice(key, len(x), (n,), replace=False)
    return cls.take(x, rows), None if y is None else y[rows]


def _average(
    cls: FunctionClass, draw: Any, n: int, key: Key, samples: int, draws: int | None, signs: Scheme
) -> PopulationEstimate:
    check_class(cls)
    samples, words = count("samples", samples, least=2), key_words(key)
    if samples > MAX_SAMPLES:
        raise InputError(f"samples is limited to {MAX_SAMPLES:,}, got {samples:,}")
    if is_staging():
        raise InputError("population cannot go under jit: it compiles and batches its own work")
    try:
        x, _ = jax.eval_shape(lambda: _draw(draw, jax.random.key(0), n))
    except TypeError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"draw_sample must be written with jax.random: {cause}") from None
    if x.shape[:1] != (n,):
        raise InputError(f"draw_sample must give {n} rows, got shape {x.shape}")
    # `jit` would not notice a change in anything that the sampler or the class's functions read.
    program = stamp(functools.partial(_solver, n=n), cls, draw)
    step = even_step(samples, max(1, tile_elements() // max(x.size * 8, n * 256)))
    parts = [
        _estimates(
            cls, draw, words, start + np.arange(step, dtype=np.int32), n, draws, signs, program
        )
        for start in range(0, samples, step)
    ]
    values = np.concatenate([part.value for part in parts], dtype=np.float64)[:samples]
    if not np.isfinite(values).all():
        # Outside a trace the checks can name the cause.
        bind(cls, *_draw(draw, subkey(words, _DATA, np.isfinite(values).argmin()), n), key=key)
        raise InputError("the estimate is not finite on some of the samples")
    first, size = parts[0], float(np.abs(values).max()) or 1.0
    rounding = float(np.mean(np.asarray(first.rounding)))
    stderr = math.hypot(size * np.std(values / size, ddof=1) / math.sqrt(samples), rounding)
    value, total = float(values.mean()), first.draws * samples
    return PopulationEstimate(
        value, stderr, rounding, first.kind, total, samples, first.signs, notes=first.notes, n=n
    )


def _solver(cls: FunctionClass, draw: Any, n: int) -> tuple[Any, ...]:
    bound = bind(cls, *_draw(draw, jax.random.key(0), n), key=0, traced=True)
    return bound.problem.solver, bound.problem.weights, bound.unit


def _draw(draw: Any, key: jax.Array, n: int) -> tuple[Any, Any]:
    drawn = draw(key, n)
    x, y = drawn if isinstance(drawn, tuple) else (drawn, None)
    for first, second in zip(*map(jax.tree.leaves, (drawn, draw(key, n))), strict=True):
        if not is_traced(first) and not np.array_equal(first, second, equal_nan=True):
            raise TypeError("its random numbers ignore the key, so one sample would be reused")
    return jnp.asarray(x), y


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7))
def _estimates(
    cls: FunctionClass,
    draw: Any,
    key: Words,
    indices: Any,
    n: int,
    draws: int | None,
    signs: Scheme,
    program: Any,
) -> Estimate:
    def one(index: jax.Array) -> Estimate:
        bound = bind(
            cls, *_draw(draw, subkey(key, _DATA, index), n), key=subkey(key, _SIGNS, index)
        )
        usual = ceil_div(bound.problem.usual_draws, 32)
        bound = dataclasses.replace(
            bound, problem=dataclasses.replace(bound.problem, usual_draws=usual)
        )
        return Job.of(bound, draws, signs).run()

    return jax.vmap(one)(indices)
