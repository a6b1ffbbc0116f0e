"""What a certificate says."""

import collections
import dataclasses
from collections.abc import Hashable

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.results import rounded_up
from jaxrc._core.types import ArrayLike

ASSUMPTIONS = (
    "the examples are independent and identically distributed",
    "the class and the loss were fixed before the sample was seen",
    "the loss range holds on the whole population, not only on this sample",
    "the suprema are measurable, as they are for a countable class or continuous parameters",
)
_PLAINLY = {
    "for the Monte Carlo error": "for unlucky random signs",
    "for the sample": "for an unlucky sample",
    "for the upper side": "for a sample that looks too good",
    "for the lower side": "for one that looks too bad",
}


@dataclasses.dataclass(frozen=True)
class Certificate:
    """With probability 1 − `delta`, every function's risk is within `gap` of its empirical risk.

    That is risk − empirical risk ≤ gap, or if `two_sided` the same for the absolute value, with
    gap = 2 · (complexity + allowance) + penalty. All three terms are in the units of the loss.

    Attributes:
        complexity: The empirical Rademacher complexity, or the bound that stands for it.
        allowance: What Monte Carlo error could hide. It is 0 for enumeration or a closed form.
        penalty: The price of the confidence level.
        deltas: How `delta` is split, by purpose.
        route: Where `complexity` comes from.
        blocks: The independent draws, or Hadamard blocks, behind it.
        assumptions: What has to be true and cannot be checked.

    Example:
        >>> errors = np.random.default_rng(0).random((2000, 20)) < 0.1
        >>> found = jaxrc.certify(jaxrc.Finite(), errors, key=0, loss_range=(0, 1), draws=1024)
        >>> {name: round(value, 3) for name, value in found.terms.items()}
        {'2 × complexity': 0.025, '2 × Monte Carlo allowance': 0.003, 'confidence penalty': 0.056}
    """

    complexity: float
    allowance: float
    penalty: float
    delta: float
    deltas: dict[str, float]
    two_sided: bool
    inequality: str
    loss_range: tuple[float, float]
    rows: int
    route: str
    blocks: int
    assumptions: tuple[str, ...] = ASSUMPTIONS

    @property
    def terms(self) -> dict[str, float]:
        """The parts that add up to `gap`."""
        return {
            "2 × complexity": 2 * self.complexity,
            "2 × Monte Carlo allowance": 2 * self.allowance,
            "confidence penalty": self.penalty,
        }

    @property
    def gap(self) -> float:
        """The bound."""
        return sum(self.terms.values())

    @property
    def vacuous(self) -> bool:
        """Whether the loss range alone says as much."""
        return self.gap >= self.loss_range[1] - self.loss_range[0]

    def __repr__(self) -> str:
        deviation = "|risk − empirical risk|" if self.two_sided else "risk − empirical risk"
        split = ", ".join(
            f"{percent(share)} {_PLAINLY.get(purpose, purpose)}"
            for purpose, share in self.deltas.items()
        )
        lines = [
            f"With probability at least {1 - self.delta:.12g}, for every function, {deviation} ≤ "
            f"{rounded_up(self.gap)}",
            *["This is vacuous: the range of the loss says as much."] * self.vacuous,
            *(f"{name:<27}{rounded_up(value)}" for name, value in self.terms.items()),
            f"complexity: {self.route}",
            f"inequality: {self.inequality}, n = {self.rows:,}",
            f"The {percent(self.delta)} chance of being wrong is spent as {split}.",
            *assumed(self.assumptions),
        ]
        return "\n  ".join(lines)


def guessing_error(labels: ArrayLike, rows: int) -> float:
    """The share of `rows` examples on which always guessing the commonest class is wrong."""
    return 1 - max(collections.Counter(one_each(labels, rows)).values()) / rows


def one_each(labels: ArrayLike, rows: int) -> list[Hashable]:
    """One label for each of `rows` examples, of any type."""
    array = np.asarray(labels)
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(f"the labels must have shape ({rows},), one per row; got {array.shape}")
    return array.ravel().tolist()


def percent(chance: float) -> str:
    """A probability as people say it."""
    return f"{100 * chance:.3g}%"


def assumed(assumptions: tuple[str, ...]) -> list[str]:
    """Lines that list what a bound takes on trust."""
    return ["It assumes, and cannot check, that", *(f"  - {each}" for each in assumptions)]
