import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrc
from jaxrc import Finite, Linear, certify, certify_models, compose, losses
from jaxrc._certify import inequalities, uniform
from jaxrc._core.device import profile, using
from jaxrc._core.keys import key_words
from jaxrc._signs import Plan
from jaxrc.sets import Box, PerLeaf
from tests.oracles import all_signs, finite_complexity, normal

UNIT = {"key": 0, "loss_range": (0, 1)}
TABLE = np.random.default_rng(0).random((200, 30))
X, Y = normal(200, 3), np.sign(normal(200, seed=1))


def test_the_terms_are_those_of_the_theorem():
    table = 3 * TABLE[:10] - 1
    found = certify(Finite(), table, key=0, loss_range=(-1, 2), delta=0.1)
    assert found.gap == pytest.approx(
        2 * finite_complexity(table) + 6 * math.sqrt(math.log(10) / 20)
    )
    assert (found.allowance, found.deltas, found.vacuous) == (0, {"for the sample": 0.1}, True)
    assert "vacuous" in repr(found)
    both = certify(Finite(), TABLE, two_sided=True, **UNIT)
    assert sum(both.deltas.values()) == pytest.approx(0.05)
    assert both.penalty == pytest.approx(2 * math.sqrt(math.log(2 / 0.045) / 400))
    assert "independent and identically distributed" in repr(both)


def test_the_allowance_counts_blocks_and_a_closed_form_caps_it():
    iid, blocks = (
        certify(Finite(), TABLE, draws=2048, signs=signs, **UNIT) for signs in ("iid", "hadamard")
    )
    assert (iid.blocks, blocks.blocks) == (2048, 32)
    assert iid.complexity / (iid.complexity + iid.allowance) == pytest.approx(
        1 - math.sqrt(2 * math.log(200) / 2048)
    )
    assert blocks.complexity + blocks.allowance == pytest.approx(
        jaxrc.bounds.massart(TABLE), rel=1e-4
    )


def test_the_estimate_is_the_plain_antithetic_mean_with_no_control_variate():
    """At 2,048 draws `estimate` uses controls, for which the Monte Carlo factor is not proved."""
    spelled = jax.jit(lambda signs: signs.spell())(Plan("iid", 200, 1).signs(key_words(0), 0, 2048))
    signs = np.float64(spelled).reshape(2048, 200)
    for cls, x, suprema in [
        (Finite(), TABLE, np.ptp(signs @ TABLE, axis=1) / 2),
        (jaxrc.contract(losses.clip(0, 1), Linear()), X, np.linalg.norm(signs @ X, axis=1)),
    ]:
        found = certify(cls, x, draws=2048, **UNIT)
        assert 1 <= found.complexity / (suprema.mean() / 200) < 1 + 1e-4


def test_replacing_an_example_moves_the_complexity_by_half_its_share_at_most():
    """This is the 2 in McDiarmid's term. It is attained, and fails with an absolute value."""
    rows = list(itertools.product((0, 1), repeat=3))
    tables = np.array(list(itertools.product(rows, repeat=4))).reshape(8, -1, 4, 3)
    sums = all_signs(4) @ tables
    plain, absolute = (np.ptp(z.max(-1).mean(-1), axis=0).max() for z in (sums, np.abs(sums)))
    assert (plain, absolute) == (0.5, 1)
    with pytest.raises(ValueError, match="outside the loss range"):
        certify(jaxrc.symmetrize(Finite()), TABLE[:10], **UNIT)


def test_the_monte_carlo_factor_holds_for_the_worst_supremum_and_is_nearly_needed():
    """Two equal rows: the supremum is 0 or 1, so the mean of m blocks is a binomial."""
    for blocks, delta in itertools.product((16, 64, 1024), (0.3, 0.005)):
        shortfall = 1 - 1 / inequalities.monte_carlo_factor(blocks, delta)
        whole, part = stats.binom.cdf(blocks / 2 * (1 - shortfall / np.r_[1, 4]), blocks, 0.5)
        assert whole <= delta
        assert part > delta or blocks < 1024
    assert inequalities.monte_carlo_factor(10, 0.005) == math.inf


def failures(gaps, bound):
    return np.mean(np.asarray(gaps) > np.asarray(bound))


@pytest.mark.parametrize("inequality", ["mcdiarmid", "bousquet"])
@pytest.mark.parametrize("models", [1, 20])
def test_it_fails_rarely_and_would_fail_often_without_its_penalty(inequality, models):
    """Models that share most of their errors: every risk is 0.3, and the complexity is small."""
    rng, gaps, found = np.random.default_rng(0), [], []
    for seed in range(60):
        own = rng.random((200, models)) < 0.01
        table = np.where(own, rng.random((200, models)), rng.random((200, 1))) < 0.3
        gaps.append(0.3 - table.mean(0).min())
        found.append(
            certify(
                Finite(),
                table,
                key=seed,
                loss_range=(0, 1),
                delta=0.1,
                inequality=inequality,
                draws=2048,
            )
        )
    assert failures(gaps, [each.gap for each in found]) <= 0.1
    assert failures(gaps, [dataclasses.replace(each, penalty=0.0).gap for each in found]) > 0.2


def test_a_composed_class_takes_the_contraction_route_and_holds():
    """The ramp loss of w·x for x = ±1, y = 1 and |w| ≤ 1 has the risk 1 − |w|/2."""
    cls, rng = compose(losses.ramp(), Linear()), np.random.default_rng(0)
    for seed in range(2):
        x = rng.choice([-1.0, 1.0], (400, 1))
        found = certify(cls, x, np.ones(400), key=seed, loss_range=(0, 1), two_sided=True)
        assert abs(x.mean()) / 2 < found.gap < 0.4
    assert found.complexity == pytest.approx(math.sqrt(2 / math.pi / 400), rel=0.02)
    assert "constants of ramp are proved" in found.route
    network = certify(compose(losses.ramp(), jaxrc.MLP(4)), x, np.ones(400), **UNIT)
    assert network.complexity > found.complexity


@pytest.mark.as_shipped
def test_the_variance_aware_inequality_gains_on_rare_losses():
    table = np.random.default_rng(0).random((5000, 30)) < 0.01
    plain, aware = (
        certify(Finite(), table, inequality=name, draws=4096, **UNIT)
        for name in inequalities.INEQUALITIES
    )
    assert 0.01 - table.mean(0).min() < aware.gap < plain.gap / 2


def test_a_loss_of_all_the_outputs_has_one_risk():
    cls = compose(losses.ramp() @ losses.multiclass_margin(), Linear(outputs=2))
    assert 0 < certify(cls, X, Y > 0, draws=64, **UNIT).complexity < 1


def test_a_range_that_is_passed_by_a_little_is_paid_for():
    inside, outside = (
        certify(jaxrc.contract(losses.clip(0, top), Linear()), X, draws=64, **UNIT)
        for top in (1, 1.0009)
    )
    assert outside.penalty >= 1.0009 * inside.penalty
    exact, over = (certify_models((TABLE > 0.5) * top, draws=64, **UNIT) for top in (1, 1 + 9e-6))
    assert (over.risk_bounds >= exact.risk_bounds * (1 + 9e-6)).all()


@pytest.mark.as_shipped
def test_retuning_the_device_changes_no_certificate(monkeypatch):
    monkeypatch.setattr(uniform, "_BUDGET", 5e9)
    x, usual = np.tile(TABLE, (60, 2)), profile()
    found = certify(Finite(), x, **UNIT)
    with using(dataclasses.replace(usual, rate=usual.rate / 1000, tile=2**19)):
        again = certify(Finite(), x, **UNIT)
    assert again.blocks == found.blocks == int(5e9 / (92 * 12_050))
    assert again.gap == pytest.approx(found.gap, rel=1e-6)


BLACK_BOX = jaxrc.Parametric(
    lambda w, x: x @ jnp.sort(w), lambda key: jnp.zeros(3), jaxrc.sets.Ball()
)

TRAINED = np.array([0.5, -2.0, 0.0])
BOXED = [
    Linear(weights=Box(TRAINED - 0.01, TRAINED + 0.01)),
    jaxrc.add(Linear(), Linear(weights=Box(-abs(TRAINED), abs(TRAINED)))),
    jaxrc.Parametric(lambda w, x: x @ w, BLACK_BOX.init, PerLeaf(lambda path, leaf: Box(1.9, 2.1))),
]


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (Linear(), {}, "needs a bounded loss"),
        (jaxrc.symmetrize(jaxrc.MLP()), {}, "needs a bounded loss"),
        (compose(losses.ramp(), BLACK_BOX), {}, "primitive 'sort'"),
        (jaxrc.contract(losses.ramp(), BLACK_BOX), {}, "primitive 'sort'"),
        (compose(jaxrc.Loss(jax.scipy.special.i0e, 1.0), Linear()), {}, '"heuristic"'),
        (compose(losses.hinge(), Linear()), {}, "outside the loss range"),
        (compose(losses.ramp(), Linear(outputs=2)), {}, "2 losses"),
        (jaxrc.symmetrize(jaxrc.contract(jnp.tanh, jaxrc.MLP(outputs=3))), {}, "3 losses"),
        *((compose(losses.ramp(), cls), {}, "box of weights was fitted") for cls in BOXED),
        (Finite(), {}, "outside the loss range"),
        (Finite(), {"loss_range": (-np.inf, 9)}, "finite"),
        (Finite(), {"loss_range": (9, -9)}, "lo ≤ hi"),
        (Finite(), {"delta": 1}, "delta"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(cls, options, message):
    with pytest.raises(ValueError, match=message):
        certify(cls, X, Y, **UNIT | options)


@pytest.mark.parametrize(("rate", "models"), [(0.0, 1), (0.02, 300), (0.4, 5)])
def test_the_headline_for_binary_losses_is_close_to_the_exact_binomial(rate, models):
    table = np.random.default_rng(0).random((1297, models)) < rate
    exact = stats.beta.isf(0.05 / models, table.sum(0) + 1, 1297 - table.sum(0))
    found = certify_models(table, draws=64, **UNIT)
    np.testing.assert_allclose(found.bounds["union_binomial"], exact)
    assert ((exact <= found.risk_bounds) & (found.risk_bounds <= 1.1 * exact)).all()
    assert (
        found.risk_bound < found.bounds["union_kl"].min() + 1e-3 < found.bounds["rademacher"].min()
    )
    declared = certify_models(
        2 * table - 1, key=0, loss_range=(-1, 1), loss_type="binary", draws=64
    )
    np.testing.assert_allclose(declared.risk_bounds, 2 * exact - 1)


def test_union_bounds_against_their_formulas_and_by_simulation():
    found = certify_models(TABLE, loss_type="bounded", delta=0.3, **UNIT)
    means, limit, log = TABLE.mean(0), found.bounds["union_kl"], math.log(30 / 0.3)
    np.testing.assert_allclose(stats.entropy([means, 1 - means], [limit, 1 - limit]), log / 200)
    log += math.log(2)
    bernstein = means + np.sqrt(2 * TABLE.var(0, ddof=1) * log / 200) + 7 * log / (3 * 199)
    np.testing.assert_allclose(found.bounds["union_bernstein"], bernstein)
    rng = np.random.default_rng(1)
    for draw in (lambda: rng.random((200, 30)) < 0.2, lambda: rng.beta(0.02, 0.08, (200, 30))):
        runs = [certify_models(draw(), delta=0.3, draws=64, **UNIT) for _ in range(50)]
        assert np.mean([run.risk_bound < 0.2 for run in runs]) <= 0.3
        assert np.mean([run.empirical_risks.min() < 0.2 for run in runs]) > 0.9
    with pytest.raises(ValueError, match="declared binary"):
        certify_models(TABLE, loss_type="binary", **UNIT)


def test_one_models_errors_and_what_guessing_would_give():
    wrong, labels = np.arange(200) < 10, np.where(np.arange(200) < 14, "rare", "usual")
    found = certify_models(wrong, loss_type="binary", draws=64, **UNIT)
    assert found.risk_bound == pytest.approx(stats.beta.isf(0.05, 11, 190))
    assert not found.vacuous
    judged = certify_models(wrong, labels=labels, draws=64, **UNIT)
    assert (judged.baseline, judged.vacuous) == (pytest.approx(0.07), True)
    assert "1% of the 5% is held back" in repr(judged)
