"""What `haircut` finds."""

import numpy as np

from jaxrc._core.pytree import pytree, static
from jaxrc._core.results import Estimate, rounded_up
from jaxrc._studies.quantile import Quantile

_SHOWN = 60


@pytree
class Haircut:
    """N strategies over T periods. Sharpe ratios, terms and thresholds are all annualised.

    Attributes:
        sharpe: Each strategy's mean over its standard deviation, or NaN if it is constant, (N,).
        live_periods: The periods for which each has a return, (N,).
        p_values: The least δ at which each would pass the sign-flip test, (N,). They are adjusted
            for the search among all the strategies, and are 1 for one that cannot be judged.
        complexity_term: 2R̂, for the search among the strategies.
        estimation_term: 3 √(2 ln(2/δ) / T).
        union_term: √(2 ln(2N/δ) / T).
        complexity: R̂ itself, per period.
        flips: The 1 − δ quantile of the best Sharpe ratio after demeaning and flipping signs, among
            the strategies that were left when the last one passed. It is approximate, and on the
            scale of a strategy with T independent, symmetric returns.
        inflation: The factor by which a shorter history, serial dependence and negative skew raise
            each strategy's threshold, (N,). It is infinite where no Sharpe ratio could pass.
        columns: The strategies' names, where they had any.
        periods: T, the periods in which any strategy that was judged has a return.
        block_rows: The periods in a block that shares one sign.
        block_reason: A sentence on how that length was chosen.
        assumptions: What each of the two routes rests on, in sentences.
        notes: Warnings about this table, in sentences.

    Example:
        >>> returns = np.random.default_rng(0).normal([0.01, 0.0], 0.02, (120, 2))
        >>> found = jaxrc.haircut(returns, periods_per_year=12, key=0)
        >>> found.passes_flip.tolist(), found.passes_ras.tolist()
        ([True, False], [False, False])
    """

    sharpe: np.ndarray
    live_periods: np.ndarray
    p_values: np.ndarray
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
        """The Rademacher Anti-Serum haircut of a full history: the sum of the three terms."""
        return self.complexity_term + self.estimation_term + self.union_term

    @property
    def ras_haircuts(self) -> np.ndarray:
        """Each strategy's own haircut: √(T/n) times `ras_haircut`, if it has n periods, (N,)."""
        return self.ras_haircut * np.sqrt(self.periods / np.maximum(self.live_periods, 1))

    @property
    def ras_stderr(self) -> float:
        """The Monte Carlo standard error of `ras_haircut`."""
        return float(2 * self.complexity.stderr * self.periods_per_year**0.5)

    @property
    def adjusted_sharpe(self) -> np.ndarray:
        """Each Sharpe ratio less its haircut, (N,)."""
        return self.sharpe - self.ras_haircuts

    @property
    def flip_quantile(self) -> float:
        """The approximate sign-flip quantile, before each strategy's `inflation`."""
        return self.flips.value

    @property
    def flip_thresholds(self) -> np.ndarray:
        """The Sharpe ratio that each strategy must exceed to pass the sign-flip test, (N,)."""
        passable = np.isfinite(self.inflation)
        return np.where(passable, self.flip_quantile, 1) * self.inflation

    @property
    def passes_flip(self) -> np.ndarray:
        """Whether each Sharpe ratio exceeds its sign-flip threshold, so that p ≤ δ, (N,)."""
        return self.p_values <= self.delta

    @property
    def passes_ras(self) -> np.ndarray:
        """Whether each exceeds the haircut, and also its threshold, which allows for dependence."""
        return (self.adjusted_sharpe > 0) & self.passes_flip

    @property
    def ranking(self) -> np.ndarray:
        """The strategies' positions from the strongest evidence to the weakest, (N,)."""
        return np.lexsort((-self.sharpe, np.isinf(self.inflation), self.p_values))

    def __repr__(self) -> str:
        count = len(self.sharpe)
        best = self.ranking[:_SHOWN]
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
            f"{'strategy':{width}}  periods  Sharpe  less haircut  flip threshold  p-value  passes",
        ]
        figures = self.sharpe, self.adjusted_sharpe, self.flip_thresholds
        passed = np.select([self.passes_ras, self.passes_flip], ["both", "flip"], "neither")
        for name, j in zip(names, best, strict=True):
            shown = [f"{each[j]:.2f}" if np.isfinite(each[j]) else "-" for each in figures]
            lines.append(
                f"{name:{width}}{self.live_periods[j]:9,}{shown[0]:>8}{shown[1]:>14}{shown[2]:>16}"
                f"{rounded_up(self.p_values[j], 2):>9}  {passed[j]}"
            )
        lines += [f"and {count - _SHOWN:,} more"] * (count > _SHOWN)
        return "\n".join([*lines, self.block_reason, *self.notes])
