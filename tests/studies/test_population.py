import itertools
import math

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Linear, population
from tests.oracles import assert_covers, finite_complexity, normal

RNG = np.random.default_rng(0)


def gaussian(key, n):
    return jax.random.normal(key, (n, 2))


def coins(key, n):
    return jax.random.bernoulli(key, 0.3, (n, 20))


@pytest.mark.as_shipped
def test_the_error_bar_counts_the_samples_and_the_signs():
    """Σ σ_i x_i is Gaussian, so its mean length is √(nπ/2)."""
    truth = math.sqrt(math.pi / 2 / 50)
    for draws in (2, 256):
        runs = [
            population(Linear(), gaussian, 50, key=seed, samples=32, draws=draws)
            for seed in range(300)
        ]
        assert (
            0.92
            <= np.mean([run.interval()[0] <= truth <= run.interval()[1] for run in runs])
            < 0.99
        )
    assert repr(runs[0]).startswith("PopulationEstimate(0.1")


def test_the_mean_gap_is_at_most_twice_the_complexity():
    bound = jaxrc.symmetrization(population(Finite(), coins, 100, key=0))
    gaps = 0.3 - np.random.default_rng(0).binomial(100, 0.3, (4000, 20)).min(1) / 100
    assert bound.value / 3 < gaps.mean() < bound.value
    assert "not a certificate" in repr(bound)
    assert not hasattr(bound, "gap")


def test_labels_and_kinds_pass_through():
    def labelled(key, n):
        x = gaussian(key, n)
        return x, x[:, 0] > 0

    found = population(jaxrc.contract(jaxrc.losses.hinge(), Linear()), labelled, 50, key=0)
    assert found.kind == "upper"
    assert_covers(found, math.sqrt(math.pi / 2 / 50))


def test_subsampling_averages_over_subsets_and_says_so():
    x = normal(7, 3)
    truth = np.mean(
        [finite_complexity(x[list(rows)]) for rows in itertools.combinations(range(7), 4)]
    )
    found = jaxrc.subsample(Finite(), x + 1e8, n=4, key=0, samples=500)
    assert_covers(found, truth)
    assert "subsampled from 7" in found.notes[-1]
    with pytest.raises(ValueError, match="heuristic"):
        jaxrc.symmetrization(found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: population(Linear(), lambda key, n: gaussian(key, 3), 50, key=0), "50 rows"),
        (lambda: population(Linear(), lambda key, n: gaussian(key, n) / 0, 50, key=0), "infinity"),
        (
            lambda: population(
                Linear(), lambda k, n: np.random.default_rng(k).random((n, 2)), 50, key=0
            ),
            "jax.random",
        ),
        (
            lambda: population(Linear(), lambda k, n: RNG.random((n, 2)), 50, key=0),
            "ignore the key",
        ),
        (lambda: population(Linear(), gaussian, 10**12, key=0), "n is limited"),
        (lambda: population(Finite(), coins, 10**8, key=0), "a sample is limited"),
        (
            lambda: jaxrc.symmetrization(population(Linear(outputs=2), gaussian, 2, key=0)),
            "no one risk",
        ),
        (lambda: population(Linear(), gaussian, 50, key=0, samples=1), "at least 2"),
        (lambda: jaxrc.subsample(Linear(), normal(5, 2), n=6, key=0), "at most the 5"),
        (
            lambda: jaxrc.symmetrization(jaxrc.estimate(Linear(), normal(5, 2), key=0)),
            "jaxrc.population",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
