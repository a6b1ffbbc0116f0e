"""The population complexity, and the bound in expectation that it gives."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.checks import count
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key, Words, key_words, subkey
from jaxrc._core.numerics import ceil_div
from jaxrc._core.pytree import pytree, static
from jaxrc._core.recording import Recording, record
from jaxrc._core.results import FROM_ABOVE, Estimate
from jaxrc._core.tracing import is_staging, is_traced
from jaxrc._core.types import Array, ArrayLike, Scalar
from jaxrc._data.sample import Data
from jaxrc._data.scaling import float64_if, host_peak, is_wide
from jaxrc._engine.bind import bind, make_sample
from jaxrc._engine.job import Job
from jaxrc._signs import LawName, Scheme
from jaxrc.classes.base import FunctionClass, check_class, check_fixed, check_one_loss

_DATA, _SIGNS = 32, 33  # purposes of subkeys
MAX_SAMPLES = 10_000_000
MAX_ENTRIES = 2**28

type Draw = Callable[[jax.Array, int], Array | tuple[Array, Array | None]]


@pytree
class PopulationEstimate(Estimate):
    """An estimate of the complexity's mean over samples of `n` examples.

    `blocks` is the number of samples, whose spread gives the error bar. So that counts the noise
    of the data and of the signs together. `values_each` is how many values a function gives one
    example, and `depends_on_sample` is the class's.

    Example:
        >>> def errors(key, n):
        ...     return jax.random.bernoulli(key, 0.5, (n, 2))
        >>> found = jaxrc.population(jaxrc.Finite(), errors, 32, key=0)
        >>> found.n, found.blocks
        (32, 128)
    """

    n: int = static(kw_only=True)
    values_each: int = static(kw_only=True, default=1)
    depends_on_sample: str | None = static(kw_only=True, default=None)

    __repr__ = Estimate.__repr__


@dataclasses.dataclass(frozen=True)
class ExpectedGap:
    """E sup_f (risk − empirical risk) ≤ 2R, for a bounded loss class on samples of `n` examples.

    This bounds an average over samples. On one sample the gap can be larger, with no stated
    probability: for that, use `jaxrc.certify`. R is at most √(π/2) times a Gaussian complexity.

    Example:
        >>> def errors(key, n):
        ...     return jax.random.bernoulli(key, 0.5, (n, 2))
        >>> found = jaxrc.symmetrization(jaxrc.population(jaxrc.Finite(), errors, 32, key=0))
        >>> found.value / found.population.value
        2.0
    """

    population: PopulationEstimate

    @property
    def _factor(self) -> float:
        return 2 * (math.sqrt(math.pi / 2) if self.population.law == "gaussian" else 1)

    @property
    def value(self) -> float:
        """The estimate of 2R, or of that bound on it."""
        return self._factor * float(self.population.value)

    @property
    def stderr(self) -> float:
        """Its standard error."""
        return self._factor * float(self.population.stderr)

    def __repr__(self) -> str:
        shown = " ± ".join(map(self.population.digits, (self.value, self.stderr)))
        return (
            f"ExpectedGap(on average over samples of {self.population.n:,}, sup (risk − empirical "
            f"risk) ≤ {shown}; an expectation, not a certificate)"
        )


def population(
    cls: FunctionClass,
    draw_sample: Draw,
    n: int,
    *,
    key: Key,
    samples: int = 128,
    draws: int | None = None,
    signs: Scheme = "auto",
    law: LawName = "rademacher",
) -> PopulationEstimate:
    """Estimate the population complexity: the empirical one, averaged over fresh samples.

    Args:
        cls: The function class.
        draw_sample: A JAX function of (key, n) that gives x, or (x, y). It is vmapped.
        n: The examples in one sample.
        key: Seeds the samples and the signs.
        samples: How many to draw.
        draws: Sign vectors for each sample. The default is 1/32 of that of `estimate`.
        signs, law: As for `estimate`.

    Example:
        Two models that each err on half of the examples:

        >>> def errors(key, n):
        ...     return jax.random.bernoulli(key, 0.5, (n, 2))
        >>> round(jaxrc.population(jaxrc.Finite(), errors, 32, key=0).value, 2)
        0.05
    """
    if not callable(draw_sample):
        raise InputError(
            "draw_sample must be a function of (key, n); for data, use jaxrc.subsample"
        )
    return _average(cls, draw_sample, count("n", n), key, samples, draws, signs, law)


def subsample(
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None = None,
    *,
    n: int,
    key: Key,
    samples: int = 128,
    draws: int | None = None,
    signs: Scheme = "auto",
    law: LawName = "rademacher",
) -> PopulationEstimate:
    """The complexity averaged over subsets of `n` of the examples, drawn without replacement.

    It stands in for `population` where there is only one data set. Its error bar leaves out the
    noise of that data set, so the result is "heuristic".

    Example:
        Any two of these rows are orthogonal and have length 1.

        >>> found = jaxrc.subsample(jaxrc.Linear(), np.eye(8), n=2, key=0)
        >>> round(found.value, 3), found.kind
        (0.707, 'heuristic')
    """
    sample, _ = make_sample(cls, x, y)
    if count("n", n) > sample.rows:
        raise InputError(f"n must be at most the {sample.rows:,} rows of x, got {n:,}")
    data = np.asarray(sample.array)
    host_peak(data)
    # One data set is small enough to keep all its digits.
    with float64_if(is_wide(data.dtype)):
        whole, labels = jax.tree.map(jnp.asarray, (data, sample.y))

        def draw(key: jax.Array, n: int) -> tuple[Array, Array | None]:
            rows = jax.random.choice(key, len(whole), (n,), replace=False)
            return cls.take(whole, rows), None if labels is None else labels[rows]

        found = _average(cls, draw, int(n), key, samples, draws, signs, law)
    note = f"subsampled from {sample.rows:,} fixed examples, whose own noise the error bar omits"
    return dataclasses.replace(found, kind="heuristic", notes=(*found.notes, note))


def symmetrization(found: PopulationEstimate) -> ExpectedGap:
    """The ghost-sample bound 2R, from the `population` complexity of a bounded loss class.

    Example:
        >>> def errors(key, n):
        ...     return jax.random.bernoulli(key, 0.5, (n, 2))
        >>> average = jaxrc.population(jaxrc.Finite(), errors, 32, key=0)
        >>> round(jaxrc.symmetrization(average).value, 1)
        0.1
    """
    if not isinstance(found, PopulationEstimate):
        raise InputError(
            "symmetrization takes the result of jaxrc.population; for one sample, use jaxrc.certify"
        )
    check_fixed(found.depends_on_sample)
    if found.kind not in FROM_ABOVE:
        raise InputError(
            f'a "{found.kind}" estimate is no upper bound: take jaxrc.population of a class '
            "with exact suprema, or of contract(loss, cls)"
        )
    check_one_loss(found.values_each)
    return ExpectedGap(found)


def _average(
    cls: FunctionClass,
    draw: Draw,
    n: int,
    key: Key,
    samples: int,
    draws: int | None,
    signs: Scheme,
    law: LawName,
) -> PopulationEstimate:
    check_class(cls)
    samples, words = count("samples", samples, least=2), key_words(key)
    if samples > MAX_SAMPLES:
        raise InputError(f"samples is limited to {MAX_SAMPLES:,}, got {samples:,}")
    if is_staging():
        raise InputError("population cannot go under jit: it compiles and batches its own work")
    if n > MAX_ENTRIES:
        raise InputError(f"n is limited to {MAX_ENTRIES:,}, got {n:,}")
    try:
        x, _ = jax.eval_shape(lambda: _draw(draw, jax.random.key(0), n))
    except TypeError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"draw_sample must be written with jax.random: {cause}") from None
    if x.shape[:1] != (n,):
        raise InputError(f"draw_sample must give {n} rows, got shape {x.shape}")
    if x.size > MAX_ENTRIES:
        raise InputError(f"a sample is limited to {MAX_ENTRIES:,} numbers, got shape {x.shape}")
    radii, tree = jax.tree.flatten(cls)

    def one(radii: list[Scalar], key: Words, index: jax.Array) -> PopulationEstimate:
        data = _draw(draw, subkey(key, _DATA, index), n)
        binding = bind(
            jax.tree.unflatten(tree, radii), *data, key=subkey(key, _SIGNS, index), law=law
        )
        problem = dataclasses.replace(
            binding.problem, usual_draws=ceil_div(binding.problem.usual_draws, 32)
        )
        found = Job.of(dataclasses.replace(binding, problem=problem), draws, signs).run()
        return PopulationEstimate(**vars(found), n=n, values_each=problem.values_each)

    recorded = record(one, radii, words, np.int32(0), slopes=False)
    step = profile().step(samples, max(x.size * 8, n * 256))
    indices = np.arange(ceil_div(samples, step) * step, dtype=np.int32).reshape(-1, step)
    parts = [_each(recorded, radii, words, part) for part in indices]
    values = np.concatenate([part.value for part in parts], dtype=np.float64)[:samples]
    if not np.isfinite(values).all():
        # Outside a trace the checks can name the cause.
        bind(cls, *_draw(draw, subkey(words, _DATA, int(np.isfinite(values).argmin())), n), key=key)
        raise InputError("the estimate is not finite on some of the samples")
    first, size = parts[0], float(np.abs(values).max()) or 1.0
    rounding = float(np.mean(np.asarray(first.rounding)))
    stderr = math.hypot(size * np.std(values / size, ddof=1) / math.sqrt(samples), rounding)
    return dataclasses.replace(
        first,
        value=float(values.mean()),
        stderr=stderr,
        rounding=rounding,
        ceiling=math.inf,
        details={},
        draws=first.draws * samples,
        blocks=samples,
        depends_on_sample=cls.depends_on_sample,
    )


def _draw(draw: Draw, key: jax.Array, n: int) -> tuple[jax.Array, Array | None]:
    drawn = draw(key, n)
    x, y = drawn if isinstance(drawn, tuple) else (drawn, None)
    for first, second in zip(*map(jax.tree.leaves, (drawn, draw(key, n))), strict=True):
        if not is_traced(first) and not np.array_equal(first, second, equal_nan=True):
            raise TypeError("its random numbers ignore the key, so one sample would be reused")
    return jnp.asarray(x), y


@compiled
def _each(one: Recording, radii: list[Scalar], key: Words, indices: Array) -> PopulationEstimate:
    return jax.vmap(one, (None, None, 0))(radii, key, indices)
