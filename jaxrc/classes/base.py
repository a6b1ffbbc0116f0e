"""The contract between a function class and the rest of jaxrc: all that a class's author imports.

A class binds to a sample and gives a `Problem`, whose `Solver` finds suprema. Everything else is
optional, and each default claims nothing.
"""

import abc
import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._ascent import Ascent, Model
from jaxrc._core.checks import one_of
from jaxrc._core.compiling import compiled
from jaxrc._core.errors import InputError, NoProofError
from jaxrc._core.keys import Words, probes
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.results import Kind
from jaxrc._core.tracing import in_units, magnitude
from jaxrc._core.types import Array, Scalar
from jaxrc._data.padding import padded
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import check_finite
from jaxrc._signs import Given, Signs
from jaxrc.losses import Loss

__all__ = [
    "Ellipsoid",
    "FunctionClass",
    "InputError",
    "Modelled",
    "NoProofError",
    "PaddedTransform",
    "Problem",
    "Sample",
    "ScoreRange",
    "Signs",
    "Solver",
    "Suprema",
    "Transform",
    "Weighted",
    "Wrapper",
    "prepare",
    "pytree",
    "static",
    "without_padding",
]

MAX_NESTING = 16


class Suprema(NamedTuple):
    """What a solver finds for a batch of signs. Every array has shape (size, blocks).

    Attributes:
        plus: sup_f Σ σ_i f(x_i), in the problem's unit.
        minus: The same for −σ.
        control: A term of mean exactly 0 whose subtraction lowers the variance, or None.
        details: Figures without a unit whose means the estimate reports, or None.
        covariate: Like `control`, but its coefficient is left for the engine to fit.
    """

    plus: jax.Array
    minus: jax.Array
    control: jax.Array | None = None
    details: dict[str, jax.Array] | None = None
    covariate: jax.Array | None = None


class Solver(abc.ABC):
    """Finds suprema on one sample. It is a pytree, and passes into `jit` as an argument.

    `factors`, here and on the signs, multiply each example's signs. They may be 0 or negative. So
    a solver finds suprema for any real multipliers, and those may also be Gaussian.
    """

    @abc.abstractmethod
    def solve(self, signs: Signs, key: Words) -> Suprema:
        """The suprema for `signs`."""

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        """Closed forms that are at least E[suprema], by name."""
        return {}

    def settled(self, signs: Signs) -> "Solver":
        """The solver with any work done that all batches share. `signs` is one of the batches."""
        return self

    def weighted(self, factors: Annotated[Array, "rows"]) -> "Solver":
        """The solver with these factors, of size about 1, on the examples' signs."""
        return Weighted(self, jnp.asarray(factors))

    def leap(self, factors: Array | None) -> Scalar:
        """About how far one sign can move a supremum, for the error bar to allow for rare draws.

        It is 0 where no outcome can be both rare and far from the usual ones.
        """
        return math.inf

    def batch(self, size: int) -> int | None:
        """How many blocks of `size` draws to solve at once, if the engine should not choose.

        It is a power of two. A job of fewer than twice as many blocks is solved in one batch.
        """
        return None

    def seconds(self, size: int) -> float:
        """Roughly what one block takes. Cheap batches are run many to a call."""
        return math.inf

    @property
    def on_host(self) -> bool:
        """Whether `solve` drives the device from Python, and so cannot go under `jit`."""
        return False


class Wrapper(Solver):
    """A solver that works through `inner`, and costs what that costs."""

    inner: Solver

    def leap(self, factors: Array | None) -> Scalar:
        return self.inner.leap(factors)

    def batch(self, size: int) -> int | None:
        return self.inner.batch(size)

    def seconds(self, size: int) -> float:
        return self.inner.seconds(size)

    @property
    def on_host(self) -> bool:
        return self.inner.on_host


@pytree
class Weighted(Wrapper):
    """`inner` with a factor of size about 1 on each example. Masks and losses reach a class so."""

    inner: Solver
    factors: Annotated[Array, "rows"]

    def solve(self, signs: Signs, key: Words) -> Suprema:
        return self.inner.solve(self._on(signs), key)

    def settled(self, signs: Signs) -> Solver:
        return Weighted(self.inner.settled(self._on(signs)), self.factors)

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        return self.inner.bounds(self._times(factors), symmetrized)

    def leap(self, factors: Array | None) -> Scalar:
        return self.inner.leap(self._times(factors))

    def _on(self, signs: Signs) -> Signs:
        return dataclasses.replace(signs, factors=self._times(signs.factors))

    def _times(self, factors: Array | None) -> Array:
        return product_of(self.factors, factors)


def product_of(factors: Array, more: Array | None) -> Array:
    """Two sets of factors on the same signs, in the finer dtype."""
    if more is None:
        return factors
    dtype = jax.dtypes.canonicalize_dtype(np.result_type(factors.dtype, more.dtype))
    return factors.astype(dtype) * more.astype(dtype)


def without_padding(solver: Solver, sample: Sample) -> Solver:
    """`solver`, which works on `sample.height` rows, with no signs for those of the padding."""
    return solver if (live := sample.live) is None else Weighted(solver, live)


class ScoreRange(NamedTuple):
    """For each example, an interval for every output of every function.

    The ends are in the data's own units: float64 NumPy where they are known, else tracers.
    `evidence` is "exact", "proved" (an outer range) or "sampled" (it may be too narrow).
    """

    lo: Annotated[Array, "rows"]
    hi: Annotated[Array, "rows"]
    evidence: Literal["exact", "proved", "sampled"]

    def leading(self, rows: int) -> "ScoreRange":
        """The range of the first `rows`, which leaves out any padding."""
        return self._replace(lo=self.lo[:rows], hi=self.hi[:rows])

    def widened(self, room: float) -> "ScoreRange":
        """The range with each end moved outward by a share of itself, to cover rounding."""
        return self._replace(
            lo=self.lo - room * magnitude(self.lo), hi=self.hi + room * magnitude(self.hi)
        )


def _no_range() -> ScoreRange:
    raise NoProofError("the class states no range: give it `two_values`, or its Problem `scores`")


@dataclasses.dataclass(frozen=True)
class Problem:
    """A class bound to a sample: its complexity is `unit` × E[suprema] / n.

    Attributes:
        solver: Works on numbers of size about 1, such as those of `Sample.scaled`.
        kind: How the mean of the suprema stands to the complexity.
        scores: Works out the range of the class's values, which losses and certificates need.
        unit: Stays out of the solver, so that it keeps float64's range. NaN marks traced inputs
            as invalid.
        checked: Whether NaN and infinity in `x` were refused already, which spares a pass.
        outputs: Signs per example.
        pooled: Whether a loss of a vector has made one value of an example's outputs.
        width: The multiplications for each sign in one supremum, if not the columns of `x`. It
            sizes a certificate's estimate, so it is a count, and never tuned.
        usual_draws: The default number of draws.
        control_draws: The fewest draws for which a control variate is used. It skews the values,
            which a t interval over few of them would miss.
        long_draws: From the work of so many draws on, the signs say that the job is `long`.
        largest_block: The largest Hadamard block that pays; 1 makes "auto" independent.
        details: Figures to report in the estimate.
        notes: Remarks to report in the estimate.
        failure: The error message for a solver that returns NaN.
        any_law: False unless the class has `any_law`, as has each class that it is made from.
    """

    solver: Solver
    kind: Kind
    scores: Callable[[], ScoreRange] = _no_range
    unit: Scalar = 1.0
    checked: bool = False
    outputs: int = 1
    pooled: bool = False
    width: int | None = None
    usual_draws: int = 8192
    control_draws: int = 1024
    largest_block: int = 1
    long_draws: float = dataclasses.field(default=math.inf, kw_only=True)
    details: dict[str, Scalar] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    failure: str = "the suprema are not finite"
    any_law: bool = True

    def __post_init__(self) -> None:
        one_of("a Problem's kind", self.kind, get_args(Kind.__value__))

    @property
    def values_each(self) -> int:
        """How many values a function gives one example."""
        return 1 if self.pooled else self.outputs


class Precise(np.ndarray):
    """A group of a witness that is good to float64's digits, so that an offset need not hide it."""


class Modelled(NamedTuple):
    """A class on a sample as ascent sees it: its scores are `unit` times the model's."""

    model: Model
    unit: Scalar
    ascent: Ascent = Ascent()


class Ellipsoid(NamedTuple):
    """The values `unit` · Fw for ‖w‖₂ ≤ 1. `matrix` is F, or FFᵀ if `squared`."""

    matrix: Annotated[jax.Array, "rows columns"]
    unit: Scalar
    squared: bool = False


class FunctionClass(abc.ABC):
    """A set of functions. Subclasses are pytrees with their radii as leaves.

    A plain class attribute can stand for any of the properties.
    """

    @abc.abstractmethod
    def bind(self, sample: Sample) -> Problem:
        """Prepare to find suprema on the sample. Others call it through `prepare`."""

    @property
    def two_values(self) -> tuple[float, float] | None:
        """The only two values that its functions take. Any loss of it then only weights rows."""
        return None

    @property
    def symmetric(self) -> bool:
        """Whether the class is known to hold the negative of each of its functions."""
        return False

    @property
    def tabulated(self) -> bool:
        """Whether the class is finite, and `values` lists it."""
        return False

    @property
    def needs_loss(self) -> bool:
        """Whether its values are scores, which a certificate must not take for bounded losses."""
        return False

    @property
    def built_around(self) -> str | None:
        """In words, any given parameters that define it, which may have been fitted on the sample.

        A certificate then needs the caller's word that they were not.
        """
        return None

    @property
    def depends_on_sample(self) -> str | None:
        """In words, how the sample decides which functions it holds. Then no risk bound follows."""
        return None

    @property
    def any_law(self) -> bool:
        """Whether its controls, closed forms and kind "upper" are proved for Gaussians too.

        If not, a Gaussian estimate does without the first two, and converts the third.
        """
        return False

    @property
    def last_loss(self) -> Loss | None:
        """The loss that gave its values. A later loss does not take the margin a second time."""
        return None

    @property
    def takes_sources(self) -> bool:
        """Whether `x` may be a stream, a sparse table, or rows that are spread over devices."""
        return False

    @property
    def pads(self) -> bool:
        """Whether its solver and its model take `Sample.height` rows, padding included.

        A few more examples then need no new program.
        """
        return False

    @property
    def nesting(self) -> int:
        """How many transforms deep it is."""
        return 0

    def upper(self) -> "FunctionClass":
        """A class that bounds this one's complexity, if its kind is "unbiased" or "upper".

        Raises `NoProofError`, with the reason, where there is none to try.
        """
        return self

    def lower(self) -> "FunctionClass":
        """The class that this one stands for, of kind "unbiased" or "lower". Mostly, itself."""
        return self

    def model(self, sample: Sample) -> Modelled:
        """Every function of the class, for ascent on something other than its plain sums."""
        name = type(self).__name__
        raise InputError(f"{name} cannot be searched by ascent: bound its loss with jaxrc.contract")

    def values(self, sample: Sample, vector: bool = False) -> Annotated[Array, "rows functions"]:
        """The values of a `tabulated` class, with a last axis of classes if `vector`."""
        raise InputError(f"{type(self).__name__} is not a finite class")

    def ellipsoid(self, sample: Sample) -> Ellipsoid:
        """The values of a Euclidean ball on the sample, which `localize` cuts down exactly."""
        raise InputError(
            "localize takes a finite class, a Kernel, or Linear with norm=2, one output and no "
            f"intercept (append a constant column instead); this {type(self).__name__} is none"
        )

    def piecewise(self, change: "Callable[[FunctionClass], FunctionClass]") -> "FunctionClass":
        """`change(self)`; or for a union, the union of its members after that change."""
        return change(self)

    def with_radius(self, radius: float) -> Self:
        """The same class with another radius. By default that is its field `radius`."""
        if not (hasattr(self, "radius") and dataclasses.is_dataclass(self)):
            raise InputError(f"{type(self).__name__} has no radius to sweep")
        return dataclasses.replace(self, radius=radius)  # type: ignore[arg-type]

    def with_ascent(self, ascent: Ascent) -> "FunctionClass":
        """The same class with other settings for its search: by default, its field `ascent`."""
        if not hasattr(self, "ascent"):
            raise InputError(f"{type(self).__name__} has no search by ascent to set")
        cls = copy.copy(self)
        settle(cls, ascent=ascent)
        return cls

    def wants_float64(self, rows: int) -> bool:
        """Whether concrete data of `rows` examples, too fine for float32, should stay in float64.

        Samples small enough to enumerate do, since their error is all rounding.
        """
        return rows <= 30

    def take(self, x: Array, rows: Array | slice) -> Array:
        """The data of the examples at `rows`."""
        return x[rows]

    def witness(self, sample: Sample) -> list[str | Array]:
        """Words and groups of values by which a checkpoint knows the class on this sample.

        They must not depend on how suprema are searched for or bounded. By default they are the
        exact suprema at a few fixed signs, or else the class's leaves.
        """
        problem, name = prepare(self, sample), type(self).__name__
        if problem.kind != "unbiased":
            return [name, *map(np.asarray, jax.tree.leaves(self))]
        signs = Given.of(np.sign(probing(sample, problem.outputs)))
        found = solved(problem.solver, signs, sample.key)
        return [name, in_units(found.plus + found.minus, problem.unit / sample.rows)]


class Transform(FunctionClass):
    """A class made from `inner`, which says how the data is handled.

    Claims about the functions, such as `symmetric`, are not passed on: a transform may break them.
    """

    inner: FunctionClass

    def __post_init__(self) -> None:
        check_class(self.inner)
        if self.nesting > MAX_NESTING:
            raise InputError(f"transforms can be nested {MAX_NESTING} deep at most")

    @property
    def needs_loss(self) -> bool:
        return self.last_loss is None and self.inner.needs_loss

    @property
    def built_around(self) -> str | None:
        return self.inner.built_around

    @property
    def depends_on_sample(self) -> str | None:
        return self.inner.depends_on_sample

    @property
    def takes_sources(self) -> bool:
        return self.inner.takes_sources

    @property
    def nesting(self) -> int:
        return self.inner.nesting + 1

    def with_radius(self, radius: float) -> Self:
        return dataclasses.replace(self, inner=self.inner.with_radius(radius))  # type: ignore[type-var]

    def with_ascent(self, ascent: Ascent) -> FunctionClass:
        return dataclasses.replace(self, inner=self.inner.with_ascent(ascent))  # type: ignore[type-var]

    def wants_float64(self, rows: int) -> bool:
        return self.inner.wants_float64(rows)

    def take(self, x: Array, rows: Array | slice) -> Array:
        return self.inner.take(x, rows)

    def witness(self, sample: Sample) -> list[str | Array]:
        return [type(self).__name__, *self.inner.witness(sample)]


class PaddedTransform(Transform):
    """A transform that pads whatever it holds for each row, and so `pads` if `inner` does."""

    @property
    def pads(self) -> bool:
        return self.inner.pads


@compiled
def _solve(solver: Solver, signs: Signs, key: Words) -> Suprema:
    return solver.solve(signs, key)


def probing(sample: Sample, outputs: int) -> Annotated[Array, "4 height outputs"]:
    """Fixed multipliers for a witness, which are 0 for any padding."""
    return padded(probes(4, sample.rows, outputs), (4, sample.height))


def solved(solver: Solver, signs: Signs, key: Words) -> Suprema:
    """`solver.solve`, for a caller on the host: compiled, if the solver can be."""
    return solver.solve(signs, key) if solver.on_host else _solve(solver, signs, key)


def check_class(cls: object) -> None:
    """Refuse anything but a function class."""
    if not isinstance(cls, FunctionClass):
        raise InputError(
            f"expected a function class such as jaxrc.Finite() or jaxrc.Linear(), got {cls!r:.80}"
        )


def check_one_loss(values_each: int) -> None:
    """Refuse to speak of the risk of functions that give an example several losses."""
    if values_each > 1:
        raise InputError(
            f"each function gives an example {values_each} losses, one for each output, so it has "
            "no one risk: start with a loss of all the scores, such as losses.multiclass_margin()"
        )


def check_fixed(dependence: str | None) -> None:
    """Refuse to bound the risks in a class that `depends_on_sample`."""
    if dependence:
        raise InputError(
            f"a bound on risks needs a class that is fixed before the sample, and {dependence}: "
            "use the whole class"
        )


def prepare(cls: FunctionClass, sample: Sample) -> Problem:
    """`cls.bind`, with whatever the class left to the engine."""
    problem = cls.bind(sample)
    problem = dataclasses.replace(problem, any_law=problem.any_law and cls.any_law)
    if not problem.checked:
        unit = problem.unit * check_finite(sample.array)
        problem = dataclasses.replace(problem, unit=unit, checked=True)
    if problem.scores is _no_range and (values := cls.two_values):
        lo, hi = (np.full(sample.rows, float(end)) for end in sorted(values))
        problem = dataclasses.replace(problem, scores=lambda: ScoreRange(lo, hi, "proved"))
    return problem
