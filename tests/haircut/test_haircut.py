import numpy as np
import pytest
import scipy.stats
from scipy.signal import lfilter

import jaxrc
from jaxrc._core.device import Profile, using
from jaxrc._haircut.stepdown import step_down

T, N = 160, 20
RNG = np.random.default_rng(0)
NOISE = 0.02 * RNG.normal(size=(T, N))


def autoregressive(phi, seed):
    shocks = np.random.default_rng(seed).normal(size=(T + 200, N))
    return lfilter([1], [1, -phi], 0.01 * shocks, axis=0)[200:]


def haircut(x, per_year=12, key=0, draws=2048, **options):
    return jaxrc.haircut(x, per_year, key=key, draws=draws, **options)


def ragged(x, seed):
    """Histories that start and end anywhere and have gaps. Column 0 stays whole."""
    rng, rows = np.random.default_rng(seed), np.arange(T)[:, None]
    starts = rng.integers(0, T - 15, N)
    live = (
        (rows >= starts) & (rows < rng.integers(starts + 15, T + 60)) & (rng.random((T, N)) > 0.1)
    )
    return np.where(live | (np.arange(N) == 0), x, np.nan)


def test_the_terms_match_plain_numpy():
    x = NOISE + np.linspace(0, 0.04, N)
    found, scaled = haircut(x, delta=0.1), x / x.std(0, ddof=1)
    signs = RNG.choice([-1.0, 1.0], (8000, T))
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


@pytest.mark.parametrize(("phi", "whole"), [(0, False), (0.3, True), (0.6, False)])
def test_false_discoveries_are_rare_and_edges_are_found(phi, whole):
    false, power = [], []
    for seed in range(50):
        x = autoregressive(phi, seed) if whole else ragged(autoregressive(phi, seed), seed)
        x[:, 0] += 0.06 / (1 - phi) / np.sqrt(T)  # six standard errors
        passes = haircut(x, key=seed).passes_flip
        false.append(passes[1:].any())
        power.append(passes[0])
    assert np.mean(false) <= 0.1
    assert np.mean(power) >= 0.8


def test_rare_large_losses_do_not_pass_for_an_edge():
    tables = 0.01 * (0.25 - np.random.default_rng(1).gamma(0.25, size=(60, T, N)))
    runs = [haircut(x, key=key) for key, x in enumerate(tables)]
    runs += [haircut(ragged(x, key), key=key) for key, x in enumerate(tables[:30])]
    assert np.mean([(run.sharpe > run.flip_quantile).any() for run in runs[:60]]) > 0.2
    assert np.mean([run.passes_flip.any() for run in runs]) <= 0.12


def test_dependence_too_strong_for_the_formula_passes_nothing():
    runs = [haircut(autoregressive(0.99, seed), key=seed) for seed in range(12)]
    assert np.mean([(run.adjusted_sharpe > 0).any() for run in runs]) > 0.5
    assert sum(run.passes_ras.any() for run in runs) <= 2
    assert "assumes independent periods" in runs[0].notes[-1]


def test_one_dependent_strategy_lengthens_the_blocks_and_raises_its_own_threshold():
    found = haircut(np.column_stack([autoregressive(0.7, 0)[:, 0], NOISE[:, 1:]]))
    assert found.block_rows > 1
    assert f"Blocks of {found.block_rows} periods" in found.block_reason
    assert found.inflation[0] > 1.8 > found.inflation[1:].max()


def test_a_cash_rate_does_not_raise_the_thresholds_of_the_rest():
    cash = 0.003 + 0.001 * np.sin(np.arange(T) / 20)
    found, without = haircut(with_column(cash)), haircut(NOISE[:, 1:])
    np.testing.assert_allclose(found.flip_thresholds[:-1], without.flip_thresholds, rtol=0.03)
    assert found.inflation[-1] > 5
    assert "Check column 19" in found.notes[0]


def test_each_strategy_is_judged_on_its_own_periods():
    x = ragged(NOISE + np.linspace(0, 0.03, N), 0)
    x[:-6, 1], x[-6:, 1] = np.nan, [0.04, 0.03, 0.05, 0.02, 0.03, 0.04]
    found, live = haircut(x), (~np.isnan(x)).sum(0)
    scaled, judged = x / np.nanstd(x, 0, ddof=1), live >= 20
    np.testing.assert_array_equal(found.live_periods, live)
    np.testing.assert_allclose(found.sharpe, np.sqrt(12) * np.nanmean(scaled, 0))
    sums = RNG.choice([-1.0, 1.0], (4000, T)) @ np.nan_to_num(scaled / np.sqrt(live))[:, judged]
    in_errors = np.ptp(sums, axis=1).mean() + 3 * np.sqrt(2 * np.log(40))
    in_errors += np.sqrt(2 * np.log(40 * judged.sum()))
    np.testing.assert_allclose(found.ras_haircuts, in_errors * np.sqrt(12 / live), rtol=0.01)
    np.testing.assert_array_equal(found.passes_flip, found.sharpe > found.flip_thresholds)
    assert found.passes_flip.sum() > 5
    assert (found.passes_flip[1], found.p_values[1]) == (False, 1)
    assert "1 (6)" in found.notes[0]
    spaced = haircut(np.insert(x, [0, 50, 50, T], np.nan, axis=0))
    np.testing.assert_allclose(spaced.p_values, found.p_values)


def test_p_values_are_the_least_delta_that_passes():
    x = NOISE + np.linspace(-0.003, 0.008, N)
    p_values = haircut(x).p_values
    for delta in (0.05, 0.1, 0.3):
        found = haircut(x, delta=delta)
        np.testing.assert_array_equal(found.sharpe > found.flip_thresholds, p_values <= delta)
    assert 1 < (p_values <= 0.05).sum() < (p_values <= 0.3).sum() < N


@pytest.mark.parametrize("device", [Profile(tile=2**17), Profile(memory=2**30)], ids=["cpu", "gpu"])
def test_the_step_down_matches_the_normal_law(device):
    table = (np.linalg.qr(RNG.normal(size=(T, 10)))[0]).astype(np.float32)
    statistics = np.array([2.2, 4, 0.5, 2.7, -1, 2.55, 3, 1.5, 2.6, 2.8])
    with using(device):
        found = step_down(table, statistics, np.zeros(10), key=0, delta=0.05, draws=40_000)
    order = np.argsort(-statistics)
    exact = np.maximum.accumulate(
        1 - scipy.stats.norm.cdf(statistics[order]) ** np.arange(10, 0, -1)
    )
    np.testing.assert_allclose(found.p_values[order], exact, atol=0.006)
    assert found.critical == pytest.approx(scipy.stats.norm.ppf(0.95 ** (1 / 5)), abs=0.04)


@pytest.mark.parametrize(
    "column",
    [
        np.zeros(T),
        1.003 ** np.arange(1, T + 1) / 1.003 ** np.arange(T) - 1,
        np.diff(np.log(np.round(100 * 1.003 ** np.arange(T + 1), 2))),
        0.04 * np.resize([31, 28, 31, 30], T) / 365,
        np.full(T, 0.75),
    ],
    ids=["zero", "last bits", "rounded prices", "by the day", "per cent"],
)
def test_a_fixed_yield_is_named_and_changes_nothing_else(column):
    found, without = haircut(with_column(column)), haircut(NOISE[:, 1:])
    assert found.ras_haircut == without.ras_haircut
    np.testing.assert_array_equal(found.p_values, [*without.p_values, 1])
    assert np.isnan(found.sharpe[-1])
    assert "Constant" in found.notes[0]
    assert "column 19" in found.notes[0]


def test_a_benchmark_is_subtracted():
    market = np.where(np.arange(T) < 10, np.nan, 0.01 + NOISE[:, 0])
    x = np.column_stack([NOISE[:, 2:] + market[:, None], market * 3 / 3, market])
    found = haircut(x, names=[*map(str, range(N - 1)), "market"], benchmark="market")
    np.testing.assert_allclose(found.sharpe[:-1], haircut(NOISE[10:, 2:]).sharpe)
    np.testing.assert_array_equal(haircut(x[:, :-1], benchmark=market).sharpe, found.sharpe)
    assert np.isnan(found.sharpe[-1])
    assert (len(found.columns), found.periods) == (N - 1, T - 10)
    cash = np.linspace(0.6, 0.9, T)  # per cent a month, which alone would pass for a price
    in_excess = haircut(100 * NOISE + cash[:, None], benchmark=cash)
    np.testing.assert_allclose(in_excess.sharpe, haircut(NOISE).sharpe)


def test_a_few_more_periods_or_strategies_do_not_compile_again(compiles):
    haircut(NOISE)
    compiles.clear()
    haircut(NOISE[3:, 2:]), haircut(ragged(autoregressive(0.6, 0), 0))
    assert not compiles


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
        (np.zeros((T, 2)), {}, "no strategy can be judged. Constant.*columns 0, 1"),
        (np.full((T, 2), np.nan), {}, "no strategy can be judged. Too short"),
        (with_column(100 * np.cumprod(1 + NOISE[:, 0])), {}, "prices.*column 19"),
        (1e-3 * np.cumprod(1.01 + NOISE, 0), {}, "prices"),
        (1 + NOISE, {}, "gross returns"),
        (with_column(np.where(np.arange(T) == 7, np.inf, 0)), {}, "infinity at row 7, column 19"),
        (NOISE, {"benchmark": "a"}, "exactly one of the columns"),
        (NOISE, {"benchmark": NOISE[1:, 0]}, "one per row"),
        (NOISE, {"benchmark": 100 + NOISE[:, 0].cumsum()}, "benchmark.*price"),
        (NOISE, {"draws": 50}, "between 100 and"),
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
