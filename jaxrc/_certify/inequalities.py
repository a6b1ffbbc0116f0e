"""Concentration inequalities for losses in [0, 1]. Each fails with probability `delta` at most."""

import math
from typing import Literal, get_args

import numpy as np
from scipy import special

type Inequality = Literal["mcdiarmid", "bousquet"]
INEQUALITIES: tuple[Inequality, ...] = get_args(Inequality.__value__)


def monte_carlo_factor(blocks: int, delta: float) -> float:
    """The complexity is at most this times the mean of `blocks` independent blocks.

    They must be plain antithetic means. With a control variate a block can be negative.
    """
    shortfall = math.sqrt(2 * math.log(1 / delta) / blocks)
    return 1 / (1 - shortfall) if shortfall < 1 else math.inf


def penalty(
    inequality: Inequality, complexity: float, mean_square: float, rows: int, cost: float
) -> float:
    """What the gap can exceed twice the empirical `complexity` by.

    `mean_square` bounds the empirical mean of the squared loss, for every function in the class.
    `cost` is ln(1/δ).
    """
    if inequality == "mcdiarmid":
        return 2 * math.sqrt(cost / (2 * rows))
    rate = (cost + math.log(3)) / rows  # three events: the complexity, the variance and the gap
    population = complexity + rate / 2 + math.sqrt(rate**2 / 4 + rate * complexity)
    variance = min(1 / 4, mean_square + rate + math.sqrt(rate**2 + 2 * rate * mean_square))
    deviation = math.sqrt(2 * rate * (variance + 4 * population)) + rate / 3
    return 2 * (population - complexity) + deviation


def binomial(means: np.ndarray, rows: int, delta: float) -> np.ndarray:
    """Clopper and Pearson's upper limit for the rate of a 0/1 loss."""
    errors = np.rint(means * rows)
    return np.where(
        errors < rows, special.betainccinv(errors + 1, np.maximum(rows - errors, 1), delta), 1
    )


def kl(means: np.ndarray, rate: float | np.ndarray) -> np.ndarray:
    """The largest p with kl(mean ‖ p) ≤ `rate`, such as ln(1/δ)/n, from above by bisection."""
    lo, hi = means, np.ones_like(means)
    for _ in range(60):
        middle = (lo + hi) / 2
        divergence = special.rel_entr(means, middle) + special.rel_entr(1 - means, 1 - middle)
        inside = divergence <= rate
        lo, hi = np.where(inside, middle, lo), np.where(inside, hi, middle)
    return hi


def bernstein(means: np.ndarray, variances: np.ndarray, rows: int, delta: float) -> np.ndarray:
    """Maurer and Pontil's empirical Bernstein limit; `variances` have the divisor n − 1."""
    if rows < 2:
        return np.ones_like(means)
    log = math.log(2 / delta)
    return means + np.sqrt(2 * variances * log / rows) + 7 * log / (3 * (rows - 1))
