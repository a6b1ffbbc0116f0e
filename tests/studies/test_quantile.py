import itertools

import jax
import numpy as np
import pytest
import scipy.stats

import jaxrc

RNG = np.random.default_rng(0)
SMALL = RNG.normal(size=(8, 3)) + 1  # the offset tells single suprema from antithetic means
EVERY = np.array(list(itertools.product([-1.0, 1.0], repeat=8)))


@pytest.mark.parametrize("length", [1, 3])
def test_enumeration_gives_every_single_supremum(length):
    groups = np.arange(8) // length
    signs = np.unique(EVERY[:, groups], axis=0)
    exact = np.sort((signs @ SMALL).max(1) / 8)
    found = jaxrc.quantile(jaxrc.Finite(), SMALL, key=0, level=0.8, block_rows=length)
    np.testing.assert_allclose(np.sort(found.suprema), exact, atol=1e-12)
    assert found.value == pytest.approx(exact[int(np.ceil(0.8 * len(exact))) - 1], abs=1e-12)
    assert found.kind == ("unbiased" if length == 1 else "heuristic")
    assert found.stderr == 0
    assert repr(found).endswith(f"{found.kind}, {len(exact)} exhaustive draws)")


def test_the_interval_covers_although_draws_in_a_block_depend_on_each_other():
    # One row dominates one column, so a block's share beyond the quantile is far from binomial.
    x = RNG.normal(size=(64, 2)).astype(np.float32)
    x[0, 0] = 6
    signs = RNG.choice(np.float32([-1, 1]), (400_000, 64))
    truth = np.quantile((signs @ x).max(1) / 64, 0.95)
    runs = [jaxrc.quantile(jaxrc.Finite(), x, key=key, draws=2048) for key in range(200)]
    assert runs[0].signs == "hadamard"
    assert 0.9 <= np.mean([lo <= truth <= hi for lo, hi in (run.interval() for run in runs)]) < 1
    spread = np.std([run.value for run in runs])
    assert np.mean([run.stderr for run in runs]) == pytest.approx(spread, rel=0.2)


def test_the_interval_spans_a_tie_at_the_level():
    level = scipy.stats.binom.cdf(36, 64, 0.5)
    x = np.ones((64, 2), np.float32)
    lo, hi = jaxrc.quantile(jaxrc.Finite(), x, key=0, draws=2048, level=level).interval(0.999)
    assert (lo, hi) == pytest.approx((8 / 64, 10 / 64), abs=1e-5)


def test_ascent_stays_lower_and_a_bound_on_the_mean_is_not_inherited():
    linear = jaxrc.Parametric(
        lambda w, x: x @ w, lambda key: jax.random.normal(key, (3,)), jaxrc.sets.Ball(1.0)
    )
    found = jaxrc.quantile(linear, SMALL, key=0)
    exact = np.quantile(np.linalg.norm(EVERY @ SMALL, axis=1) / 8, 0.95, method="inverted_cdf")
    assert found.kind == "lower"
    assert found.value == pytest.approx(exact, rel=1e-3)
    bounded = jaxrc.quantile(jaxrc.MLP(hidden=(2,)).upper(), SMALL, key=0)
    assert bounded.kind == "heuristic"
    assert "does not bound a quantile" in bounded.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must lie"),
        ({"draws": 2**25 + 1, "signs": "iid"}, "limited to 33,554,432"),
        ({"draws": 50, "signs": "iid"}, "at least 100 draws"),
        ({"level": 1 - 1e-9, "signs": "iid"}, "less extreme"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(jaxrc.InputError, match=message):
        jaxrc.quantile(jaxrc.Finite(), SMALL, key=0, **options)


def test_a_transform_is_refused():
    with pytest.raises(jaxrc.InputError, match="JAX transform"):
        jax.jit(lambda x: jaxrc.quantile(jaxrc.Finite(), x, key=0).value)(SMALL)
