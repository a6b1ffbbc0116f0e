"""`jaxrc.haircut` beside StepM from the arch package, on tables of independent returns.

Both run at their defaults and at a level of 5%. Prints the table in docs/haircut.md:

    pip install arch
    python -m benchmarks.step_down [--runs 100] [CASE ...]
"""

import argparse
import math
import time
from typing import NamedTuple

import numpy as np
from arch.bootstrap import StepM

import jaxrc
from benchmarks.false_discoveries import Noise, arguments, factor, gaussian


class Case(NamedTuple):
    """Edges are spread evenly from 2 to 5 standard errors, and losers lie as far below 0."""

    periods: int
    strategies: int
    edges: int
    losers: int = 0
    noise: Noise = gaussian


CASES = {
    "60x20": Case(60, 20, 8),
    "120x50": Case(120, 50, 20),
    "240x50": Case(240, 50, 20),
    "240x50-most": Case(240, 50, 45),
    "240x50-losers": Case(240, 50, 10, 30),
    "240x50-factor": Case(240, 50, 20, noise=factor),
    "240x500": Case(240, 500, 25),
    "1260x100": Case(1260, 100, 30),
}


def compare(case: Case, runs: int, seed: int) -> str:
    """One row of the table. Times are medians, so they leave out the one call that compiles."""
    rng = np.random.default_rng([seed, *case[:4]])
    means = np.zeros(case.strategies)
    means[: case.edges] = np.linspace(2, 5, case.edges)
    means[case.edges : case.edges + case.losers] = -np.linspace(2, 5, case.losers)
    found, seconds = np.zeros((runs, 2, case.strategies), bool), np.zeros((runs, 2))
    for run in range(runs):
        x = (case.noise(rng, case[:2]) + means / math.sqrt(case.periods)) / 100
        start = time.perf_counter()
        found[run, 0] = jaxrc.haircut(x, 12, key=run).passes_flip
        middle = time.perf_counter()
        peer = StepM(np.zeros(case.periods), -x, seed=run)  # it takes losses
        peer.compute()
        found[run, 1, peer.superior_models] = True
        seconds[run] = middle - start, time.perf_counter() - middle
    true, false = found[..., means > 0].sum(2).mean(0), found[..., means <= 0].any(2).mean(0)
    ours, theirs = np.median(seconds, 0)
    return (
        f"{true[0]:.1f} / {true[1]:.1f} = {true[0] / true[1]:.0%} | {false[0]:.0%} / "
        f"{false[1]:.0%} | {1e3 * ours:.0f} / {1e3 * theirs:.0f} = {ours / theirs:.3f}"
    )


def main() -> None:
    options = arguments(argparse.ArgumentParser(description=__doc__), list(CASES), 100)
    print("| Case | True passes, jaxrc / StepM | Tables with a false pass | Milliseconds |")
    print("|---|---|---|---|")
    for name in options.cases:
        print(f"| {name} | {compare(CASES[name], options.runs, options.seed)} |", flush=True)


if __name__ == "__main__":
    main()
