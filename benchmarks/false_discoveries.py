"""How often `jaxrc.haircut` passes a strategy that has no edge, and how often one that has.

Prints the tables in docs/haircut.md:

    python benchmarks/false_discoveries.py [--runs 500] [--histories ragged] [CASE ...]
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

import jaxrc

type Noise = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]

BURN_IN = 200
EDGE = 4.0  # the planted mean, in true standard errors of a mean
DRAWS = 2048


def gaussian(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.standard_normal(shape)


def factor(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Strategies with correlation 0.5 and the tails of Student's t with 4 degrees of freedom."""
    return (rng.standard_t(4, shape) + rng.standard_t(4, (shape[0], 1))) / 2


def skewed(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Skewness -1: many small gains and a few large losses."""
    return (4 - rng.gamma(4, size=shape)) / 2


def crashes(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Skewness -4, as from selling options."""
    return (0.25 - rng.gamma(0.25, size=shape)) * 2


def ragged(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Spans of any length from 12 periods up, anywhere, with gaps in a tenth of their periods."""
    periods, strategies = shape
    spans = rng.integers(12, periods + 1, strategies)
    spans[0] = periods
    since = np.arange(periods)[:, None] - rng.integers(0, periods - spans + 1)
    return (since >= 0) & (since < spans) & (rng.random(shape) > 0.1)


def young(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """One full history, and others of the last 20 to 36 periods."""
    periods, strategies = shape
    spans = np.r_[periods, rng.integers(20, 37, strategies - 1)]
    return np.arange(periods)[:, None] >= periods - spans


HISTORIES: dict[str, Noise] = {
    "full": lambda _, shape: np.ones(shape, bool),
    "ragged": ragged,
    "young": young,
}


def rates(
    periods: int, strategies: int, noise: Noise, phi: float, options: argparse.Namespace
) -> str:
    """One row of the table. Power is the share of strategies that would pass, given an edge.

    A threshold hardly depends on one strategy's mean, so the edge need not be run separately.
    """
    rng = np.random.default_rng([periods, strategies, round(100 * phi), options.seed])
    found = []
    for run in range(options.runs):
        x = lfilter([1], [1, -phi], noise(rng, (BURN_IN + periods, strategies)), axis=0)[BURN_IN:]
        x[~HISTORIES[options.histories](rng, x.shape)] = np.nan
        result = jaxrc.haircut(x / 100, 1, key=run, draws=DRAWS, block_rows=options.block_rows)
        edge = EDGE / (1 - phi) / np.sqrt(result.live_periods)
        planted = result.sharpe + edge / np.nanstd(x, 0, ddof=1)
        found.append(
            (
                result.passes_flip.any(),
                result.passes_ras.any(),
                np.mean(planted > result.flip_thresholds),
                result.block_rows,
            )
        )
    flip, ras, power, lengths = np.transpose(found)
    return f"{flip.mean():.1%} | {ras.mean():.1%} | {power.mean():.0%} | {np.median(lengths):g}"


CASES: dict[str, tuple[int, int, Noise]] = {
    "36x50": (36, 50, gaussian),
    "120x50": (120, 50, gaussian),
    "240x50": (240, 50, gaussian),
    "240x1": (240, 1, gaussian),
    "120x1000": (120, 1000, gaussian),
    "1260x50": (1260, 50, gaussian),
    "240x50-factor": (240, 50, factor),
    "240x50-skewed": (240, 50, skewed),
    "240x50-crashes": (240, 50, crashes),
}


def arguments(parser: argparse.ArgumentParser, cases: list[str], runs: int) -> argparse.Namespace:
    """The parser's own options, and the cases, runs and seed of a simulation."""
    parser.add_argument("cases", nargs="*", default=cases, metavar="CASE", help=", ".join(cases))
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {', '.join(cases)}")
    return options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phi", type=float, nargs="+", default=[0, 0.2, 0.4, 0.6])
    parser.add_argument("--histories", choices=HISTORIES, default="full")
    parser.add_argument("--block-rows", type=int)
    options = arguments(parser, list(CASES), 500)
    print("| Case | φ | False, flip | False, RAS | Power, flip | Median block |")
    print("|---|---|---|---|---|---|")
    for name in options.cases:
        for phi in options.phi:
            row = rates(*CASES[name], phi, options)
            print(f"| {name} | {phi:g} | {row} |", flush=True)


if __name__ == "__main__":
    main()
