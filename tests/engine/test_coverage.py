"""The 95% interval on data chosen to defeat Hadamard blocks. Each truth is exact."""

import math

import jax
import numpy as np
import pytest
from scipy.linalg import hadamard

import jaxrc
from tests.oracles import enumerated, normal

pytestmark = pytest.mark.as_shipped
ROWS, COLUMNS, SEEDS = 1024, 4, 1000
CLASSES = {
    "finite": (jaxrc.Finite(), lambda sums: sums.max(-1)),
    "l2": (jaxrc.Linear(), lambda sums: np.linalg.norm(sums, axis=-1)),
}


@pytest.fixture(autouse=True)
def long_jobs(monkeypatch):
    """Give these small tables the control for tails, which is the most skewed."""
    monkeypatch.setattr("jaxrc.classes._exact.linear.LONG_SUMS", 0)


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
            jaxrc.Finite(), x, key=seed, rtol=0.0003 if signs == "hadamard" else 0.0015, signs=signs
        )
        for seed in range(400)
    ]
    assert len({found.draws for found in runs}) > 1
    assert np.mean([found.interval()[0] <= truth <= found.interval()[1] for found in runs]) >= 0.92


def own_errors(models, each=1, noise=0.0):
    """Each model errs on examples of its own, so that the suprema hardly ever differ."""
    x = np.zeros((256, models))
    x[np.arange(models * each) * 3, np.repeat(np.arange(models), each)] = 1
    return x + noise * normal(256, models)


RARE = {
    "12 models": (jaxrc.Finite(), own_errors(12), 1 - 2.0**-11),
    "14 models": (jaxrc.Finite(), 1 - own_errors(14), 1 - 2.0**-13),
    "with noise": (jaxrc.Finite(), own_errors(14, noise=1e-7), 1 - 2.0**-13),
    "two errors each": (jaxrc.Finite(), own_errors(30, 2), 2 - 2 * 0.75**30 - 2 * 0.25**30),
    "an L1 ball": (jaxrc.Linear(norm=1), own_errors(12, 2), 2 - 2.0**-11),
}


@pytest.mark.parametrize("signs", ["hadamard", "iid"])
@pytest.mark.parametrize(("cls", "x", "total"), RARE.values(), ids=RARE)
def test_the_interval_allows_for_outcomes_too_rare_to_be_drawn(cls, x, total, signs):
    found = [jaxrc.estimate(cls, x, key=seed, signs=signs).interval() for seed in range(200)]
    lo, hi = 256 * np.transpose(found)
    assert np.mean((lo <= total) & (total <= hi)) >= 0.92
    assert (hi - lo).max() < total / 100


def test_that_allowance_holds_under_jit_and_leaves_dense_tables_alone():
    call = jax.jit(lambda x: jaxrc.estimate(jaxrc.Finite(), x, key=0, draws=64, signs="iid"))
    assert call(own_errors(40)).stderr == pytest.approx(8**0.5 / 64 / 256, rel=1e-3)
    signs = np.sign(normal(20_000, 256, seed=1))
    spread = np.ptp(signs @ normal(256, 40), axis=1).std() / 2 / 256
    assert call(normal(256, 40)).stderr == pytest.approx(spread / 8, rel=0.25)
