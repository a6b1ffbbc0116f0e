"""Serial dependence: how long blocks of periods must be, and what is left between them.

Tables here have shape (periods, strategies), and columns with mean 0.
"""

import math
from statistics import NormalDist

import numpy as np

_TOLERATED = 0.1  # the correlation between adjacent blocks that is left to `leakage`
_FALSE_ALARM = 0.005  # for each test at each length


def block_residuals(residuals: np.ndarray, length: int) -> np.ndarray:
    """The sum of each block over the root of its length, so that a short last one counts alike."""
    if length == 1:
        return residuals
    whole, rest = divmod(len(residuals), length)
    sums = residuals[: whole * length].reshape(whole, length, -1).sum(1) / math.sqrt(length)
    if rest:
        sums = np.vstack([sums, residuals[-rest:].sum(0) / math.sqrt(rest)])
    return sums


def energy(table: np.ndarray) -> np.ndarray:
    """Each column's sum of squares, kept above 0."""
    return np.einsum("tj,tj->j", table, table, dtype=float) + 1e-20


def neighbour_correlation(table: np.ndarray) -> np.ndarray:
    """Each column's lag-1 autocorrelation r, plus (1 + 4r) / rows for its bias in short series."""
    plain = np.einsum("tj,tj->j", table[1:], table[:-1], dtype=float) / energy(table)
    return plain + (1 + 4 * plain) / len(table)


def choose_length(residuals: np.ndarray, least_blocks: int) -> tuple[int, str]:
    """The block length, and a sentence on why.

    Lengths 1, 2, 4, ... are all tried, because weak and slow dependence shows only in long blocks.
    """
    longest = len(residuals) // least_blocks
    length, chosen = 1, 1
    while length <= longest:
        chosen = 2 * length if _correlated(block_residuals(residuals, length)) else chosen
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


def leakage(persistence: np.ndarray, blocks: np.ndarray, length: int, periods: int) -> np.ndarray:
    """The long-run variance over the variance of the blocks, for each column; at least 1.

    It is the larger of two estimates: that for an AR(1) series with the column's `persistence`,
    and 1 + 2ρ, for the mean correlation ρ of adjacent blocks.
    """
    # In a short history, the best of many strategies tends to be one whose persistence came out
    # low by chance. So none is credited with less than the average, and all get a margin,
    # which nears one standard error as φ nears 1, where the result is most sensitive to it.
    phi = np.clip(np.maximum(persistence, persistence.mean()), -1, 1)
    phi += 1 / periods + phi**2 * np.sqrt((1 - phi**2) / periods)
    phi = np.clip(phi, 0, 1 - 0.1 / periods)
    autoregressive = 1 / (1 - 2 * phi * (1 - phi**length) / (length * (1 - phi**2)))
    return np.maximum(autoregressive, 1 + 2 * neighbour_correlation(blocks).mean())


def _correlated(blocks: np.ndarray) -> bool:
    """Whether adjacent blocks are clearly correlated, on average or in some one strategy.

    Both tests are normalised by the products themselves, so neither clustered volatility nor
    correlation between strategies sets them off.
    """
    count, strategies = blocks.shape
    products = blocks[1:] * blocks[:-1]
    products *= (1 / energy(blocks)).astype(blocks.dtype)
    products += 1 / count**2  # removing the mean made each this much too low

    def clear(terms: np.ndarray, chance: float) -> bool:
        noise = -NormalDist().inv_cdf(chance) * terms.std(0) * math.sqrt(count)
        return bool((terms.sum(0) > np.maximum(noise, _TOLERATED)).any())

    return clear(products.mean(1), _FALSE_ALARM) or clear(products, _FALSE_ALARM / strategies)
