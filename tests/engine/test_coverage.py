"""The 95% interval on data chosen to defeat Hadamard blocks. Each truth is exact."""

import math

import numpy as np
import pytest
from scipy.linalg import hadamard

import jaxrc
from tests.oracles import enumerated, normal

ROWS, COLUMNS, SEEDS = 1024, 4, 1000
CLASSES = {
    "finite": (jaxrc.Finite(), lambda sums: sums.max(-1)),
    "l2": (jaxrc.Linear(), lambda sums: np.linalg.norm(sums, axis=-1)),
}


def live_rows(values, stride):
    x = np.zeros((ROWS, COLUMNS))
    x[::stride][: len(values)] = values
    return x, lambda sup: enumerated(lambda s: sup(s @ values), len(values)) * len(values) / ROWS


def repeated(x):
    """Each distinct row's signs add up to a binomial."""
    rows, counts = np.unique(x, axis=0, return_counts=True)

    def truth(sup):
        sums, chance = np.zeros((1, COLUMNS)), np.ones(1)
        for row, count in zip(rows, map(int, counts), strict=True):
            spread = int(3 * count**0.5)  # six standard deviations
            heads = np.arange(max(0, count // 2 - spread), min(count, count // 2 + spread) + 1)
            weights = np.array([math.comb(count, int(k)) / 2**count for k in heads])
            sums = (sums[:, None] + (2 * heads - count)[:, None] * row).reshape(-1, COLUMNS)
            chance = np.outer(chance, weights).ravel()
        return chance @ sup(sums) / ROWS

    return x, truth


DATA = {
    "four live rows": live_rows(normal(4, COLUMNS), 256),
    "sixteen live rows": live_rows(normal(16, COLUMNS), 64),
    "heavy tails": live_rows(np.random.default_rng(1).standard_cauchy((16, COLUMNS)), 32),
    "walsh columns": repeated(hadamard(ROWS)[:, [0, 512, 0, 512]] * np.array([1, 1, -1, 0.5])),
    "duplicated rows": repeated(np.tile(normal(3, COLUMNS), (342, 1))[:ROWS]),
}


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", CLASSES)
def test_the_interval_covers_the_truth(name, data):
    (cls, supremum), (x, truth) = CLASSES[name], DATA[data]
    truth = truth(supremum)
    lo, hi = np.transpose([jaxrc.estimate(cls, x, key=seed).interval() for seed in range(SEEDS)])
    assert np.mean((lo <= truth) & (truth <= hi)) >= 0.92
    assert np.median(hi - lo) < 0.1 * truth


@pytest.mark.parametrize("signs", ["hadamard", "iid"])
def test_it_still_covers_after_stopping_on_the_error(signs):
    x, truth = DATA["duplicated rows"]
    truth = truth(CLASSES["finite"][1])
    runs = [
        jaxrc.run(
            jaxrc.Finite(), x, key=seed, rtol=0.0006 if signs == "hadamard" else 0.005, signs=signs
        )
        for seed in range(200)
    ]
    assert len({found.draws for found in runs}) > 1
    assert np.mean([found.interval()[0] <= truth <= found.interval()[1] for found in runs]) >= 0.92
