"""What the engine asks of a function class."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxrc._ascent import Ascent, Model
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.numerics import root
from jaxrc._core.pytree import is_traced
from jaxrc._core.results import Kind
from jaxrc._core.types import Scalar
from jaxrc._data.sample import Sample
from jaxrc._signs import Signs

ROOM = 32  # machine epsilons, for the rounding in a computed range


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
    """Finds suprema on one sample. It is a pytree, and passes into `jit` as an argument."""

    @abc.abstractmethod
    def solve(self, signs: Signs, key: Words) -> Suprema:
        """The suprema for `signs`, which carry any weights on the rows."""

    @abc.abstractmethod
    def batch(self, size: int) -> int:
        """How many blocks of `size` draws to solve at once: a power of two.

        A job of fewer than twice as many blocks is solved in one batch.
        """

    def bounds(self, weights: Any, symmetrized: bool = False) -> dict[str, Scalar]:
        """Closed forms that are at least E[suprema], by name, for rows with these weights."""
        return {}

    def seconds(self, size: int) -> float:
        """Roughly what one block takes on a CPU. Cheap batches are run many to a call."""
        return math.inf

    @property
    def on_host(self) -> bool:
        """Whether `solve` drives the device from Python, and so cannot go under `jit`."""
        return False


class ScoreRange(NamedTuple):
    """For each example, an interval for every output of every function; shapes (rows,).

    The ends are in the data's own units: float64 NumPy where they are known, else tracers.
    `evidence` is "exact", "proved" (an outer range) or "sampled" (it may be too narrow).
    """

    lo: Any
    hi: Any
    evidence: Literal["exact", "proved", "sampled"]

    def widened(self, dtype: Any) -> "ScoreRange":
        """The range with room for the rounding of arithmetic in `dtype`."""
        room = ROOM * float(np.finfo(dtype).eps)
        return ScoreRange(self.lo - room * abs(self.lo), self.hi + room * abs(self.hi), "exact")


@dataclasses.dataclass(frozen=True)
class Problem:
    """A class bound to a sample: its complexity is `unit` × E[suprema] / n.

    Attributes:
        solver: Works on numbers of size about 1.
        unit: Stays out of the solver, so that it keeps float64's range. NaN marks traced inputs
            as invalid.
        scores: Works out the range of the class's values. It ignores `weights`.
        kind: How the mean of the suprema stands to the complexity.
        outputs: Signs per example.
        weights: A factor on each example's signs, of size about 1, or None.
        usual_draws: The default number of draws.
        control_draws: The fewest draws for which a control variate is used. It skews the values,
            which a t interval over few of them would miss.
        largest_block: The largest Hadamard block that pays; 1 makes "auto" independent.
        details: Figures to report in the estimate.
        notes: Remarks to report in the estimate.
        failure: The error message for a solver that returns NaN.
    """

    solver: Solver
    unit: Scalar
    scores: Callable[[], ScoreRange]
    kind: Kind = "unbiased"
    outputs: int = 1
    weights: Any = None
    usual_draws: int = 8192
    control_draws: int = 1024
    largest_block: int = 1
    details: dict[str, Scalar] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    failure: str = "the suprema are not finite"


class Modelled(NamedTuple):
    """A class on a sample as ascent sees it: its scores are `unit` times the model's."""

    model: Model
    unit: Scalar
    ascent: Ascent = Ascent()


class FunctionClass(abc.ABC):
    """A set of functions. Subclasses are pytrees with their radii as leaves."""

    @abc.abstractmethod
    def bind(self, sample: Sample) -> Problem:
        """Check the sample, and prepare to find suprema on it."""

    def upper(self) -> "FunctionClass":
        """A class of kind "unbiased" or "upper" that bounds this one's complexity.

        Raises `InputError`, with the reason, where there is none.
        """
        return self

    def lower(self) -> "FunctionClass":
        """The class that this one stands for, of kind "unbiased" or "lower". Mostly, itself."""
        return self

    def model(self, sample: Sample) -> Modelled:
        """Every function of the class, for ascent on something other than its plain sums."""
        raise InputError(f"{type(self).__name__} cannot be searched by ascent")

    @property
    def symmetric(self) -> bool:
        """Whether the class is known to hold the negative of each of its functions."""
        return False

    def wants_float64(self, rows: int) -> bool:
        """Whether concrete float64 data of `rows` examples should be worked on in float64.

        Samples small enough to enumerate are, since their error is all rounding.
        """
        return rows <= 30

    def take(self, x: Any, rows: Any) -> Any:
        """The data of the examples at the indices `rows`."""
        return x[rows]


def check_class(cls: Any) -> None:
    """Refuse anything but a function class."""
    if not isinstance(cls, FunctionClass):
        raise InputError(
            f"expected a function class such as jaxrc.Finite() or jaxrc.Linear(), got {cls!r:.80}"
        )


def in_units(values: Any, unit: Scalar) -> Any:
    """`values` × `unit`, in float64 on the host unless either is traced."""
    return values * unit if is_traced(values, unit) else np.asarray(values, np.float64) * unit


def root_control(square: jax.Array, mean: jax.Array) -> jax.Array:
    """The tangent of √q at its known mean, less that tangent's own mean: a control for √q.

    Its coefficient is fixed, not fitted, so subtracting it adds no bias.
    """
    return (square - mean) / (2 * root(mean) + (mean == 0))
