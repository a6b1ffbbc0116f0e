"""What a certificate says."""

import dataclasses

from jaxrc._core.results import rounded_up

ASSUMPTIONS = (
    "the examples are independent and identically distributed",
    "the class and the loss were fixed before the sample was seen",
    "the loss range holds on the whole population, not only on this sample",
    "the suprema are measurable, as they are for a countable class or continuous parameters",
)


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
        return self.explain(f"for every function, {deviation} ≤ {rounded_up(self.gap)}")

    def explain(self, claim: str) -> str:
        """`claim`, with the terms and the assumptions behind it."""
        split = ", ".join(f"{share:.3g} {purpose}" for purpose, share in self.deltas.items())
        return "\n".join(
            [
                f"With probability at least {1 - self.delta:.12g}, {claim}",
                *["  This is vacuous: the range of the loss says as much."] * self.vacuous,
                *(f"  {name:<27}{rounded_up(value)}" for name, value in self.terms.items()),
                f"  complexity: {self.route}",
                f"  inequality: {self.inequality}, n = {self.rows:,}; δ is split as {split}",
                "  It assumes, and cannot check, that",
                *(f"    - {assumption}" for assumption in self.assumptions),
            ]
        )
