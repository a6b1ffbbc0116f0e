import subprocess
import sys
from typing import ClassVar

import jax
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

import jaxrc
from jaxrc import InputError, Learner, estimate
from jaxrc._engine import counter
from jaxrc.classes._search import refit
from tests.oracles import BestStump, assert_covers, normal

X = normal(40, 3)


class Mean:
    fits: ClassVar[list] = []

    def fit(self, x, y):
        self.fits.append(len(x))
        self.mean = y.mean()

    def predict(self, x):
        return np.full(len(x), self.mean)


def test_least_squares_gives_columns_over_rows():
    cls = Learner(LinearRegression(fit_intercept=False))
    found = estimate(cls, X[:6], key=0)
    assert (found.value, found.kind) == (pytest.approx(3 / 6, rel=1e-6), "lower")
    assert_covers(estimate(cls, X, key=0), 3 / 40)
    assert estimate(cls, X[:7], key=0, mask=np.arange(7) > 1).value == pytest.approx(3 / 5)


def test_a_model_that_memorises_scores_one_unless_rows_tie():
    for model in (KNeighborsClassifier(1), DecisionTreeClassifier()):
        assert estimate(Learner(model), X, key=0, draws=8).value == pytest.approx(1)
    twins = np.repeat(X[:2], 2, 0)
    assert estimate(Learner(DecisionTreeClassifier()), twins, key=0).value == pytest.approx(0.5)


def test_gaussian_multipliers_become_weights():
    options = {"key": 0, "draws": 12, "law": "gaussian"}
    found = estimate(Learner(BestStump(), classifier=True), X, **options)
    assert found.value == pytest.approx(estimate(jaxrc.Stumps(), X, **options).value, rel=1e-5)


def test_one_fit_for_each_draw_and_none_to_spare(monkeypatch):
    monkeypatch.setattr(Mean, "fits", [])
    assert_covers(estimate(Learner(Mean()), X, key=0, draws=100), 1 / 40)
    assert Mean.fits == [40] * 100


def test_the_estimator_and_the_data_are_left_alone_and_the_key_fixes_the_result():
    model, x = make_pipeline(StandardScaler(copy=False), ExtraTreeClassifier(max_depth=2)), X.copy()
    first, second = (estimate(Learner(model), x, key=3, draws=8).value for _ in range(2))
    assert first == second
    assert model[1].random_state is None
    assert not hasattr(model[1], "tree_")
    np.testing.assert_array_equal(x, X)


def test_a_classifier_that_insists_on_two_labels():
    assert 0 < estimate(Learner(LogisticRegression()), X[:4], key=0).value <= 1


def test_workers_jit_and_a_missing_joblib_all_give_one_result(monkeypatch):
    import joblib

    cls, calls = Learner(ExtraTreeClassifier(max_depth=2), jobs=2), []
    call = lambda x: estimate(cls, x, key=0, draws=16).value  # noqa: E731
    alone = call(X)
    assert jax.jit(call)(X) == pytest.approx(alone)
    for name in ("START_SECONDS", "ROUND_SECONDS"):
        monkeypatch.setattr(refit, name, 0)
    monkeypatch.setattr(joblib, "delayed", lambda f, old=joblib.delayed: calls.append(f) or old(f))
    with joblib.parallel_config("threading"):  # quick to start
        assert (call(X), len(calls)) == (alone, 2)
    monkeypatch.setitem(sys.modules, "joblib", None)
    assert call(X) == alone


@pytest.mark.lazy
def test_workers_do_not_import_jax():
    code = "import sys, jaxrc.classes._search.refit; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_terminal_sees_progress(monkeypatch, capsys):
    monkeypatch.setattr(counter, "QUIET_SECONDS", 0)
    estimate(Learner(Mean()), X, key=0)
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    estimate(Learner(Mean()), X, key=0)
    assert "256 of 256 draws" in capsys.readouterr().err


def test_a_checkpoint_knows_the_settings(tmp_path):
    def run(depth, draws):
        cls = Learner(DecisionTreeClassifier(max_depth=depth))
        return jaxrc.run(cls, X, key=0, draws=draws, checkpoint=tmp_path / "run.json")

    run(30, 8)
    assert run(30, 12).draws == 12
    with pytest.raises(InputError, match="different class"):
        run(31, 12)


def test_refusals():
    for wrong in (DecisionTreeClassifier, StandardScaler(), None):
        with pytest.raises(InputError, match=r"fit.*predict"):
            Learner(wrong)
    with pytest.raises(InputError, match="jobs"):
        Learner(Mean(), jobs=0)
    with pytest.raises(InputError, match="KNeighborsClassifier could not be fitted"):
        estimate(Learner(KNeighborsClassifier(99)), X, key=0)
    with pytest.raises(InputError, match="only if it is a classifier"):
        estimate(jaxrc.compose(jaxrc.losses.clip(0, 1), Learner(Mean())), X, key=0)


class Coin:
    """All that its predictions depend on is its seed."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def get_params(self):
        return vars(self)

    def set_params(self, **settings):
        vars(self).update(settings)

    def fit(self, x, y):
        self.values = y * np.random.default_rng(self.random_state).random()

    def predict(self, x):
        return self.values


def test_the_error_bar_counts_the_estimators_own_randomness():
    found = estimate(Learner(Coin(), jobs=1), X, key=0)
    assert found.stderr == pytest.approx((12 * 256) ** -0.5, rel=0.15)
    assert_covers(found, 0.5)


def test_a_tree_that_memorises_has_a_narrow_interval_that_ends_at_one():
    found = estimate(Learner(DecisionTreeClassifier(), jobs=1), normal(400, 2), key=0, draws=64)
    assert found.interval() == pytest.approx((1 - 2 * 8**0.5 / 64 * 2 / 400, 1), abs=1e-5)
