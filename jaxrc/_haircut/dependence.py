"""Serial dependence: how long blocks of periods must be, and what is left between them."""

import dataclasses
from functools import cached_property
from statistics import NormalDist

import numpy as np

_TOLERATED = 0.1  # the correlation between adjacent blocks that is left to `leakage`
PERSISTENT = 0.8  # a lag-1 autocorrelation that suggests a rate or a level
_FALSE_ALARM = 0.005  # for each test at each length


@dataclasses.dataclass(frozen=True)
class Histories:
    """Series with mean 0 and of unlike lengths, each moved to the top of its column.

    Attributes:
        values: Float32 of shape (longest, N), with 0 below the end of each series.
        counts: The length of each, (N,).
        dates: The period of each value, among those that any series has. None if that is its row.
    """

    values: np.ndarray
    counts: np.ndarray
    dates: np.ndarray | None = None

    @classmethod
    def of(cls, table: np.ndarray, present: np.ndarray) -> "Histories":
        """The series in a table of shape (periods, N), without their gaps."""
        counts = np.count_nonzero(present, 0)
        if present.all():
            return cls(table, counts)
        own = np.arange(counts.max()) < counts[:, None]
        periods = np.cumsum(present.any(1), dtype=np.int32) - 1
        values, dates = np.zeros(own.shape, np.float32), np.zeros(own.shape, np.int32)
        values[own] = table.T[present.T]
        dates[own] = np.broadcast_to(periods, present.T.shape)[present.T]
        return cls(values.T, counts, dates.T)

    @cached_property
    def periods(self) -> int:
        """The periods that any series has."""
        return len(self.values) if self.dates is None else int(self.dates.max()) + 1

    @cached_property
    def energy(self) -> np.ndarray:
        """Each series' sum of squares, kept above 0."""
        return np.einsum("tj,tj->j", self.values, self.values, dtype=float) + 1e-20

    @cached_property
    def persistence(self) -> np.ndarray:
        """Each lag-1 autocorrelation r, plus (1 + 4r) / length for its bias in a short series."""
        plain = np.einsum("tj,tj->j", self.values[1:], self.values[:-1], dtype=float) / self.energy
        return plain + (1 + 4 * plain) / self.counts

    @cached_property
    def apart(self) -> np.ndarray:
        """Which series drift, as a cash rate does among funds, and so say nothing of the rest."""
        own = self.persistence
        return (own > PERSISTENT) & (own - np.median(own) > 0.5 + 2 / np.sqrt(self.counts))

    def average(self, each: np.ndarray) -> float:
        """The mean of a figure over the series that are not `apart`. Long ones count for more."""
        return float(np.average(each, weights=self.counts * ~self.apart))

    def blocks(self, lengths: np.ndarray) -> "Histories":
        """The sums over blocks of each series' own length, dated by their first period.

        Each is divided by the root of its length, so that a short last block counts alike.
        """
        if lengths.max() == 1:
            return self
        lengths = lengths[:1] if (lengths == lengths[0]).all() else lengths
        counts = -(-self.counts // lengths)
        sums = np.zeros((counts.max(), len(counts)), np.float32)
        for length in np.unique(lengths):
            alike = slice(None) if len(lengths) == 1 else lengths == length
            table = self.values[: length * counts[alike].max(), alike]
            whole, rest = divmod(len(table), length)
            sums[:whole, alike] = table[: whole * length].reshape(whole, length, -1).sum(1)
            if rest:
                sums[whole, alike] = table[-rest:].sum(0)
        sums /= np.sqrt(lengths, dtype=np.float32)
        last = self.counts - (counts - 1) * lengths
        sums[counts - 1, np.arange(len(counts))] *= np.sqrt(lengths / last)
        starts = np.arange(len(sums))[:, None] * lengths
        if self.dates is not None:
            starts = np.take_along_axis(self.dates, np.minimum(starts, self.counts - 1), 0)
            starts -= starts % lengths  # on a common grid, blocks that overlap can share a sign
        return Histories(sums, counts, np.broadcast_to(starts, sums.shape))

    def dated(self, values: np.ndarray, periods: int) -> np.ndarray:
        """A table like `values` with each entry back at its date, and 0 elsewhere."""
        table = np.zeros((periods, len(self.counts)), np.float32)
        if self.dates is None:
            table[: len(values)] = values
        else:
            own = np.arange(len(values))[:, None] < self.counts
            table[self.dates[own], np.nonzero(own)[1]] = values[own]
        return table


def choose_length(histories: Histories, least_blocks: int) -> tuple[int, str]:
    """The block length, and a sentence on why.

    Lengths 1, 2, 4, ... are all tried, because weak and slow dependence shows only in long blocks.
    """
    usual = ~histories.apart if histories.apart.any() else slice(None)
    series = Histories(histories.values[:, usual], histories.counts[usual])
    length, chosen, longest = 1, 1, int(series.counts.max()) // least_blocks
    while length <= longest:
        if not (enough := series.counts >= least_blocks * length).all():
            series = Histories(series.values[:, enough], series.counts[enough])
        if _correlated(series.blocks(np.array([length]))):
            chosen = 2 * length
        length *= 2
    if chosen == 1:
        return 1, (
            "Each period has its own sign: adjacent blocks of periods showed no clear correlation "
            f"above {_TOLERATED} at any length tried (powers of two up to {length // 2})."
        )
    if chosen > longest:
        return longest, (
            f"Blocks of {longest} periods share a sign, the longest that leave {least_blocks} "
            f"blocks: adjacent blocks of {chosen // 2} were still correlated, so the history is "
            "short for its dependence."
        )
    return chosen, (
        f"Blocks of {chosen} periods share a sign: the shortest power of two beyond all lengths at "
        f"which adjacent blocks were clearly correlated (above {_TOLERATED}, on average or in any "
        "one strategy)."
    )


def leakage(histories: Histories, blocks: Histories, lengths: np.ndarray) -> np.ndarray:
    """The long-run variance over the variance of the blocks, for each series; at least 1.

    It is the larger of two estimates: that for an AR(1) series with the same persistence, and
    1 + 2ρ, for the mean correlation ρ of adjacent blocks.
    """
    # In a short history, the best of many strategies tends to be one whose persistence came out
    # low by chance. So none is credited with less than the average, and all get a margin,
    # which nears one standard error as φ nears 1, where the result is most sensitive to it.
    own, periods = histories.persistence, histories.counts
    phi = np.clip(np.maximum(own, histories.average(own)), -1, 1)
    phi += 1 / periods + phi**2 * np.sqrt((1 - phi**2) / periods)
    phi = np.clip(phi, 0, 1 - 0.1 / periods)
    autoregressive = 1 / (1 - 2 * phi * (1 - phi**lengths) / (lengths * (1 - phi**2)))
    return np.maximum(autoregressive, 1 + 2 * histories.average(blocks.persistence))


def _correlated(blocks: Histories) -> bool:
    """Whether adjacent blocks are clearly correlated, on average or in some one strategy.

    Both tests are normalised by the products themselves, so neither clustered volatility nor
    correlation between strategies sets them off.
    """
    values, counts = blocks.values, blocks.counts
    products = values[1:] * values[:-1]
    products *= (1 / blocks.energy).astype(np.float32)
    # Removing the mean made each product this much too low.
    products += (np.arange(1, len(values))[:, None] < counts) * (1 / counts**2).astype(np.float32)

    def clear(terms: np.ndarray, count: np.ndarray, chance: float) -> bool:
        total, squares = terms.sum(0), np.einsum("t...,t...->...", terms, terms)
        variance = np.maximum(squares - total**2 / (count - 1), 0) * count / (count - 1)
        noise = -NormalDist().inv_cdf(chance) * np.sqrt(variance)
        return bool((total > np.maximum(noise, _TOLERATED)).any())

    mean = np.einsum("tj,j->t", products, (counts / counts.sum()).astype(np.float32))
    each = _FALSE_ALARM / len(counts)
    return clear(mean, counts.max(), _FALSE_ALARM) or clear(products, counts, each)
