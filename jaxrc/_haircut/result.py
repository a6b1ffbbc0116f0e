"""What `haircut` finds."""

import numpy as np

from jaxrc._core.pytree import pytree, static
from jaxrc._core.results import Estimate
from jaxrc._studies.quantile import Quantile

_SHOWN = 60


@pytree
class Haircut:
    """N strategies over T periods. Sharpe ratios, terms and thresholds are all annualised.

    Attributes:
        sharpe: Each strategy's mean over its standard deviation, (N,).
        complexity_term: 2R̂, for the search among the strategies.
        estimation_term: 3 √(2 ln(2/δ) / T).
        union_term: √(2 ln(2N/δ) / T).
        complexity: R̂ itself, per period.
        flips: The 1 − δ quantile of the best Sharpe ratio after demeaning and flipping signs, on
            the scale of a strategy with independent, symmetric returns. It is approximate.
        inflation: The factor, at least 1, by which serial dependence and negative skew raise each
            strategy's threshold, (N,).
        columns: The strategies' names, where they had any.
        block_rows: The periods in a block that shares one sign.
        block_reason: A sentence on how that length was chosen.
        assumptions: What each of the two routes rests on, in sentences.
        notes: Warnings about this table, in sentences.
    """

    sharpe: np.ndarray
    complexity_term: float
    estimation_term: float
    union_term: float
    complexity: Estimate
    flips: Quantile
    inflation: np.ndarray
    columns: tuple[str, ...] | None = static()
    periods: int = static()
    periods_per_year: float = static()
    delta: float = static()
    block_rows: int = static()
    block_reason: str = static()
    assumptions: tuple[str, ...] = static()
    notes: tuple[str, ...] = static()

    @property
    def ras_haircut(self) -> float:
        """The Rademacher Anti-Serum haircut: the sum of the three terms."""
        return self.complexity_term + self.estimation_term + self.union_term

    @property
    def ras_stderr(self) -> float:
        """The Monte Carlo standard error of `ras_haircut`."""
        return float(2 * self.complexity.stderr * self.periods_per_year**0.5)

    @property
    def adjusted_sharpe(self) -> np.ndarray:
        """Each Sharpe ratio less the haircut, (N,)."""
        return self.sharpe - self.ras_haircut

    @property
    def flip_quantile(self) -> float:
        """The approximate sign-flip quantile, before each strategy's `inflation`."""
        return self.flips.value

    @property
    def flip_thresholds(self) -> np.ndarray:
        """The Sharpe ratio that each strategy must exceed to pass the sign-flip test, (N,)."""
        return self.flip_quantile * self.inflation

    @property
    def passes_flip(self) -> np.ndarray:
        """Whether each Sharpe ratio exceeds its sign-flip threshold, (N,)."""
        return self.sharpe > self.flip_thresholds

    @property
    def passes_ras(self) -> np.ndarray:
        """Whether each exceeds the haircut, and also its threshold, which allows for dependence."""
        return (self.adjusted_sharpe > 0) & self.passes_flip

    def __repr__(self) -> str:
        count = len(self.sharpe)
        best = np.argsort(-self.sharpe, kind="stable")[:_SHOWN]
        names = [str(j) if self.columns is None else f"{self.columns[j]!r:.32}" for j in best]
        width = max(len("strategy"), *map(len, names))
        lines = [
            f"Haircut({count:,} strateg{'y' if count == 1 else 'ies'}, {self.periods:,} periods, "
            f"δ = {self.delta:g}, annualised)",
            f"RAS haircut {self.ras_haircut:.2f} = {self.complexity_term:.2f} complexity + "
            f"{self.estimation_term:.2f} estimation + {self.union_term:.2f} union; "
            f"{self.passes_ras.sum():,} pass",
            f"Sign-flip quantile (approximate) {self.flip_quantile:.2f}, times each strategy's "
            f"inflation; {self.passes_flip.sum():,} pass",
            f"{'strategy':{width}}  Sharpe  less haircut  flip threshold  passes",
        ]
        for name, j in zip(names, best, strict=True):
            passed = "both" if self.passes_ras[j] else "flip" if self.passes_flip[j] else "neither"
            lines.append(
                f"{name:{width}}{self.sharpe[j]:8.2f}{self.adjusted_sharpe[j]:14.2f}"
                f"{self.flip_thresholds[j]:16.2f}  {passed}"
            )
        lines += [f"and {count - _SHOWN:,} more"] * (count > _SHOWN)
        return "\n".join([*lines, self.block_reason, *self.notes])
