"""The PAC-Bayes-kl margin bound, for scores that are linear in fixed features."""

import dataclasses
import math

import numpy as np
from scipy import special

from jaxrc._certify import costs, inequalities
from jaxrc.fitted import SHORTEST, Features

_CONSTANT_STEPS, _OFFSET_STEPS = 2, 4  # grid points in a doubling
# The search, on which no proof rests.
_THRESHOLDS = np.array([0, 0.5, 1, 1.4, 1.8, 2.2, 2.7, 3.3])[:, None]
_RANKS, _RIVALS, _SHARPNESSES, _SHARPEST = 192, 8, 32, 1e9


@dataclasses.dataclass(frozen=True)
class PacBayesBound:
    """error ≤ kl⁻¹(`smoothed_loss`, `rate`) / Φ(`threshold`).

    Attributes:
        smoothed_loss: The mean of Φ(threshold − sharpness · m_i), for the normalised margins m_i.
        rate: (KL + ln(ξ/δ′)) / n, where δ′ is the share of δ left for this setting.
        constant: The value of the constant feature that stands for the intercept.
    """

    risk_bound: float
    smoothed_loss: float
    rate: float
    threshold: float
    sharpness: float
    constant: float

    @property
    def terms(self) -> dict[str, float]:
        """The parts that add up to `risk_bound`."""
        return {
            "smoothed loss on the sample": self.smoothed_loss,
            "allowance for overfitting": self.risk_bound - self.smoothed_loss,
        }


def pac_bayes(margins: np.ndarray, features: Features, cost: float) -> PacBayesBound:
    """The least bound that a search finds. It fails with probability exp(−`cost`) at most.

    `margins` has a column for each rival class. Each must be the product of the weights, of norm 1
    at most, with a vector of norm ‖φ(x)‖, and likewise for the intercept.
    """
    rows, (lengths, intercept, dimension) = len(margins), features
    cost += math.log(2 + math.sqrt(math.pi * rows / 2))
    if intercept:
        # The product below is least for c² = ‖b‖ ‖φ(x)‖.
        power = (math.log2(intercept) + math.log2(np.median(lengths))) / 2
        index = round(_CONSTANT_STEPS * max(power, math.log2(SHORTEST) / 2))
        constant, cost = 2 ** (index / _CONSTANT_STEPS), cost + costs.grid(index, _CONSTANT_STEPS)
        lengths = np.hypot(lengths, constant) * math.hypot(1, intercept / constant)
    else:
        constant, cost = 0.0, cost + costs.ZERO
    # An example of length 0 has no direction, so it counts as a whole loss.
    margins = np.where(lengths[:, None] > SHORTEST, margins / lengths[:, None], -np.inf)
    threshold, sharpness, price = _search(margins, dimension, cost)
    loss, rate = _losses(margins, threshold, sharpness).mean(), (price + cost) / rows
    bound = min(1.0, float(inequalities.kl(loss, rate) / special.ndtr(threshold)))
    return PacBayesBound(bound, float(loss), float(rate), threshold, sharpness, constant)


def _losses(
    margins: np.ndarray, threshold: float | np.ndarray, sharpness: float | np.ndarray
) -> np.ndarray:
    """For each example, a bound on the chance that noise leaves some margin below the threshold."""
    return np.minimum(special.ndtr(threshold - sharpness * margins).sum(-1), 1)


def _settings(sharpness: np.ndarray, dimension: float) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds that the grid allows for each sharpness; and KL plus the grid's cost, for each."""
    ratio = sharpness**2 / dimension
    spread = 1 / np.sqrt(1 + ratio)  # that of the posterior with the least KL
    divergence = sharpness**2 / 2 if math.isinf(dimension) else dimension / 2 * np.log1p(ratio)
    zero = _THRESHOLDS == 0
    index = np.round(_OFFSET_STEPS * np.log2(np.where(zero, 1, _THRESHOLDS) * spread))
    cost = np.where(zero, costs.ZERO, costs.grid(index, _OFFSET_STEPS))
    return np.where(zero, 0, 2 ** (index / _OFFSET_STEPS) / spread), divergence + cost


def _search(margins: np.ndarray, dimension: float, cost: float) -> tuple[float, float, float]:
    """A good threshold, sharpness and their price, from a few examples that stand for all."""
    rows = len(margins)
    ends = np.unique(np.geomspace(1, rows, _RANKS).round().astype(int))
    counts = np.diff(ends, prepend=0)
    some = np.sort(margins[margins.min(1).argsort()[ends - (counts + 1) // 2]])[:, :_RIVALS]
    tried = np.geomspace(0.5, _SHARPEST, _SHARPNESSES)
    for _ in range(2):
        thresholds, prices = _settings(tried, dimension)
        losses = _losses(some, thresholds[..., None, None], tried[:, None, None]) @ counts
        limits = inequalities.kl(np.minimum(losses / rows, 1), (prices + cost) / rows)
        best = np.unravel_index((limits / special.ndtr(thresholds)).argmin(), limits.shape)
        sharpness = float(tried[best[1]])
        tried = sharpness * np.geomspace(1 / 2, 2, _SHARPNESSES)
    return float(thresholds[best]), sharpness, float(prices[best])
