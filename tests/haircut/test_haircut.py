import numpy as np
import pytest
import scipy.stats
from scipy.signal import lfilter

import jaxrc

T, N = 160, 20
RNG = np.random.default_rng(0)
NOISE = 0.02 * RNG.normal(size=(T, N))


def autoregressive(phi, seed):
    shocks = np.random.default_rng(seed).normal(size=(T + 200, N))
    return lfilter([1], [1, -phi], 0.01 * shocks, axis=0)[200:]


def haircut(x, per_year=12, key=0, **options):
    return jaxrc.haircut(x, per_year, key=key, draws=2048, **options)


def test_the_terms_match_plain_numpy():
    x = NOISE + np.linspace(0, 0.04, N)
    found, scaled = haircut(x, delta=0.1), x / x.std(0, ddof=1)
    signs = RNG.choice([-1.0, 1.0], (20_000, T))
    complexity = ((signs @ scaled).max(1) - (signs @ scaled).min(1)).mean() / 2 / T
    terms = np.sqrt(12) * np.array(
        [2 * complexity, 3 * np.sqrt(2 * np.log(20) / T), np.sqrt(2 * np.log(20 * N) / T)]
    )
    np.testing.assert_allclose(found.sharpe, np.sqrt(12) * scaled.mean(0), rtol=1e-10)
    assert found.complexity_term == pytest.approx(terms[0], rel=0.02)
    assert (found.estimation_term, found.union_term) == pytest.approx(terms[1:])
    np.testing.assert_allclose(found.adjusted_sharpe, found.sharpe - terms.sum(), atol=0.02)
    np.testing.assert_array_equal(found.passes_ras, found.sharpe > found.ras_haircut)
    assert 0 < found.passes_ras.sum() < found.passes_flip.sum() < N
    assert (found.block_rows, found.flips.kind, found.notes) == (1, "heuristic", ())


@pytest.mark.parametrize("length", [1, 8])
def test_the_quantile_of_independent_strategies_is_that_of_the_largest_t_statistic(length):
    exact = scipy.stats.t.ppf(0.95 ** (1 / N), T // length - 1) * np.sqrt(12 / T)
    assert haircut(NOISE, block_rows=length).flip_quantile == pytest.approx(exact, rel=0.06)


@pytest.mark.parametrize("phi", [0, 0.3, 0.6])
def test_false_discoveries_are_rare_and_edges_are_found(phi):
    false, power = [], []
    for seed in range(150):
        x = autoregressive(phi, seed)
        x[:, 0] += 0.06 / (1 - phi) / np.sqrt(T)  # six standard errors
        passes = haircut(x, key=seed).passes_flip
        false.append(passes[1:].any())
        power.append(passes[0])
    assert np.mean(false) <= 0.1
    assert np.mean(power) >= 0.8


def test_rare_large_losses_do_not_pass_for_an_edge():
    tables = 0.01 * (0.25 - np.random.default_rng(1).gamma(0.25, size=(150, T, N)))
    runs = [haircut(x, key=key) for key, x in enumerate(tables)]
    assert np.mean([(run.sharpe > run.flip_quantile).any() for run in runs]) > 0.2
    assert np.mean([run.passes_flip.any() for run in runs]) <= 0.12


def test_dependence_too_strong_for_the_formula_passes_nothing():
    runs = [haircut(autoregressive(0.99, seed), key=seed) for seed in range(20)]
    assert np.mean([(run.adjusted_sharpe > 0).any() for run in runs]) > 0.5
    assert sum(run.passes_ras.any() for run in runs) <= 3
    assert "assumes independent periods" in runs[0].notes[-1]


def test_one_dependent_strategy_lengthens_the_blocks_and_raises_its_own_threshold():
    found = haircut(np.column_stack([autoregressive(0.7, 0)[:, 0], NOISE[:, 1:]]))
    assert found.block_rows > 1
    assert f"Blocks of {found.block_rows} periods" in found.block_reason
    assert found.inflation[0] > 1.8 > found.inflation[1:].max()


def test_scales_do_not_matter():
    plain, scaled = haircut(NOISE), haircut(NOISE * np.logspace(-300, 300, N))
    assert scaled.ras_haircut == pytest.approx(plain.ras_haircut, rel=1e-6)
    np.testing.assert_allclose(scaled.sharpe, plain.sharpe, rtol=1e-9)
    np.testing.assert_allclose(scaled.flip_thresholds, plain.flip_thresholds, rtol=1e-4)


def test_names_are_kept_and_shown_as_text():
    names = [f"\x1b[31m{j}" for j in range(N)]
    found = haircut(NOISE, names=names)
    assert found.columns == tuple(names)
    assert "\x1b" not in repr(found)
    assert f"RAS haircut {found.ras_haircut:.2f}" in repr(found)
    assert "approximate" in repr(found)


def with_column(column):
    return np.column_stack([NOISE[:, 1:], column])


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (with_column(np.zeros(T)), {}, "constant returns.*column 19"),
        (with_column(np.resize([0.3, 0.1 + 0.2], T)), {}, "constant returns"),
        (with_column(100 * np.cumprod(1 + NOISE[:, 0])), {}, "column 19.*prices"),
        (1e-3 * np.cumprod(1.01 + NOISE, 0), {}, "prices"),
        (1 + NOISE, {}, "gross returns"),
        (with_column(np.where(np.arange(T) == 7, np.nan, 0)), {}, "NaN at row 7, column 19"),
        (NOISE[:19], {}, "at least 20 periods"),
        (NOISE[:24], {"delta": 1e-4}, "raise delta"),
        (NOISE[:, :, None], {}, "periods, strategies"),
        (NOISE, {"per_year": 0}, "periods_per_year"),
        (NOISE, {"delta": 0.95}, "delta is the chance"),
        (NOISE, {"block_rows": 17}, "at most 16"),
        (NOISE, {"names": ["a"]}, "one name for each"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(jaxrc.InputError, match=message):
        haircut(x, **options)
