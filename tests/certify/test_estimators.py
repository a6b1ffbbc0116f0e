import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.tree import DecisionTreeClassifier

from jaxrc import InputError, certify_margin
from jaxrc._certify import costs, margin
from jaxrc.fitted import LinearModel
from tests.oracles import normal

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SCALERS = [StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler]


def blobs(rows, classes=2, seed=0):
    """Text labels that are not in the order of their classes' numbers."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    return rng.standard_normal((rows, 4)) + 3 * np.eye(4)[y], np.array(["pear", "fig", "yam"])[y]


X, Y = blobs(300)


def network(activation, hidden=(6,)):
    return MLPClassifier(hidden, activation, solver="lbfgs", max_iter=8, random_state=0)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (LogisticRegression(class_weight={"fig": 5}), 2),
        (LogisticRegression(), 3),
        (LinearSVC(intercept_scaling=4), 3),
        (RidgeClassifier(fit_intercept=False), 2),
        (SGDClassifier(random_state=0), 3),
        (LinearDiscriminantAnalysis(), 2),
        (SVC(), 2),
        (NuSVC(gamma="auto", break_ties=True), 3),
        (SVC(kernel="poly", degree=2, coef0=0.5), 2),
        (SVC(kernel="linear"), 3),
        (network("relu"), 2),
        (network("logistic"), 3),
        (network("identity", (6, 5)), 3),
        *((make_pipeline(scaler(), LinearSVC()), 3) for scaler in SCALERS),
        (make_pipeline(StandardScaler(), "passthrough", MinMaxScaler((2, 5)), LinearSVC()), 2),
    ],
    ids=lambda value: "".join(str(value).split())[:50],
)
def test_the_bound_is_for_the_estimators_own_predictions(model, classes):
    x, y = blobs(300, classes)
    found = certify_margin(model.fit(x, y), x, y)
    assert found.error == np.mean(model.predict(x) != y)
    assert 1 - model.score(*blobs(2000, classes, seed=1)) < found.risk_bound
    if found.pac_bayes and not found.paid:  # a linear model
        assert not found.vacuous


def test_one_against_one_takes_the_true_classs_own_duels():
    x, y = blobs(300, 3)
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(x, y)
    found, (ab, ac, bc) = certify_margin(model, x, y, margin=1.0), model.decision_function(x).T
    duels = np.select([y == "fig", y == "pear"], [[ab, ac], [-ab, bc]], [-ac, -bc])
    assert found.ramp_loss == pytest.approx(np.clip(1 - duels.min(0) / found.margin, 0, 1).mean())
    assert found.risk_bound < 0.5


def test_a_polynomial_svc_that_cannot_tell_the_classes_apart_gets_no_bound():
    """Its coef0 is 0, so its scores are even in x. With Kernel's default of 1 they would not be."""
    y = np.arange(600) % 2 * 2 - 1
    x = 0.1 * (0.2 * normal(600, 2) + y[:, None])
    found = certify_margin(SVC(kernel="poly", degree=2, gamma=20.0).fit(x, y), x, y)
    assert found.risk_bound > 0.5
    assert list(found.paid) == ["the kernel's gamma", "its degree and coef0"]


def test_frames_sparse_tables_and_a_gram_matrix_agree_with_arrays():
    frame, sparse = pd.DataFrame(X, columns=list("abcd")), scipy.sparse.csc_matrix(X)
    for model in (make_pipeline(MaxAbsScaler(), LogisticRegression()), SVC(kernel="linear")):
        expected = certify_margin(model.fit(X, Y), X, Y).bounds
        for x, y in [(sparse, Y), (frame, pd.Series(Y, dtype="category"))]:
            assert certify_margin(model.fit(x, y), x, y).bounds == pytest.approx(expected, 1e-3)
    with pytest.raises(InputError, match="same order"):
        certify_margin(model, frame[list("badc")], Y)
    found = certify_margin(SVC(kernel="precomputed").fit(X @ X.T, Y), X @ X.T, Y)
    assert expected["pac_bayes"] < found.risk_bound
    assert "positive semi-definite" in repr(found)


def test_scores_that_are_not_the_estimators_are_refused():
    for method, other in [("decision_function", lambda x: x[:, 0]), ("predict", lambda x: Y[::-1])]:
        model = LogisticRegression().fit(X, Y)
        setattr(model, method, other)
        with pytest.raises(InputError, match="not its own"):
            certify_margin(model, X, Y)


def test_errors_that_only_the_estimators_rounding_makes_are_counted():
    """The exact score of class 1 is 2⁻²⁶, and in float32 it is 0, which predicts class 0."""
    y = np.arange(2000) % 2
    x = np.float32(np.where(y[:, None], [2**-26, 1], [0, -1]))
    model = RidgeClassifier().fit(x, y)
    model.coef_, model.intercept_ = np.float32([1, 1]), np.float32(-1)
    found = certify_margin(model, x, y)
    assert found.error == 0.5 < min(found.bounds.values())


def test_rare_classes_count_as_errors_and_their_number_is_paid_for():
    y = np.repeat([0, 1, 2, 3], [490, 490, 10, 10])
    x = np.eye(4)[y]
    model = RidgeClassifier().fit(x, y)
    found = certify_margin(model, x, y, margin=0.25)
    formula = LinearModel(model.coef_.T, model.intercept_)
    fixed = certify_margin(formula, x, y, margin=0.25, delta=0.05 * 0.005 / 6)
    assert (found.error, fixed.ramp_loss, found.ramp_loss) == (0, 0, pytest.approx(0.02))
    assert found.certificate.gap == pytest.approx(fixed.certificate.gap)
    assert found.pac_bayes.smoothed_loss >= 0.02
    assert "10 or fewer count as errors" in repr(found)


@pytest.mark.parametrize("rows", [100, 100_000])
def test_no_class_is_both_likely_to_go_unseen_and_to_pass_for_common(rows):
    """There can be 1/p classes of probability p. For any p, one of the two is unlikely for all."""
    rare = [costs.classes(np.array([count, rows - count]), 0.05)[0][0] for count in range(70)]
    common, p = rare.index(False), np.geomspace(1e-9, 0.9, 200)
    chances = np.minimum(stats.binom.cdf(0, rows, p), stats.binom.sf(common - 1, rows, p))
    assert 30 <= common <= 60
    assert (chances / p).max() <= 0.05 / 400


def test_a_scaler_that_hides_most_errors_is_paid_for_or_refused(monkeypatch):
    """Each example has one huge entry, which misleads the model unless the scaler has shrunk it."""
    y, columns = np.arange(200) % 2 * 2 - 1, 2000
    x = np.c_[1 + 0.1 * normal(200, 3), 1e9 * np.eye(200, columns)] * y[:, None]
    model = make_pipeline(MaxAbsScaler(), RidgeClassifier()).fit(x, y)
    model[-1].coef_, model[-1].intercept_ = np.r_[1, 1, 1, np.full(columns, -1e-6)], 0.0
    risk = np.mean(model.predict(np.c_[np.ones((columns, 3)), 1e9 * np.eye(columns)]) != 1)
    found, scaled = certify_margin(model, x, y), model[0].transform(x)
    assert (found.error, risk) == (0, 0.9)
    assert found.risk_bound >= risk
    with pytest.raises(InputError, match="these same rows"):
        certify_margin(LinearModel(model[-1].coef_), scaled, y)
    monkeypatch.setattr(margin, "check_not_rescaled", lambda x, peaks: None)
    assert certify_margin(LinearModel(model[-1].coef_), scaled, y).risk_bound < 0.3


def test_many_rows_can_afford_a_scaler_and_other_rows_make_it_free():
    (x, y), others = blobs(5000), blobs(100, seed=1)[0]
    x, others = ((rows + 20) * [1e-3, 1, 1e4, 1e8] for rows in (x, others))
    model, before = (
        make_pipeline(StandardScaler(copy=False), LinearSVC()).fit(x.copy(), y),
        x.copy(),
    )
    paid = certify_margin(model, x, y)
    assert (x == before).all()
    # It is the same classifier on roughly scaled columns, with half of δ times their shares.
    scale = 2 ** np.log2(model[0].scale_).round()
    centre = (model[0].mean_ / scale).round() * scale
    integers = np.abs([np.log2(scale), centre / scale])
    delta = 0.99 * 0.05 / 2 / np.prod(2 * (integers + 1) * (integers + 2))
    rough = LinearModel(
        model[-1].coef_[0] * scale / model[0].scale_, model.decision_function(centre[None].copy())
    )
    expected = certify_margin(rough, (x - centre) / scale, y == "pear", delta=delta)
    assert paid.bounds == pytest.approx(expected.bounds)
    model = make_pipeline(FrozenEstimator(StandardScaler().fit(others)), LinearSVC()).fit(x, y)
    free = certify_margin(model, x, y, chosen_without_sample=True)
    assert free.bounds == certify_margin(model[-1], model[0].transform(x), y).bounds
    assert free.risk_bound < paid.risk_bound < 0.08
    assert 40 < paid.paid["the scaler"] < 100
    assert "fitted without this sample" in repr(free)


@pytest.mark.parametrize("scaler", [*SCALERS, PCA])
def test_scaling_by_the_samples_own_statistics_is_seen_and_by_others_is_not(scaler):
    model = LinearModel(np.ones(4))
    for x in (X, np.float32(X)):
        with pytest.raises(InputError, match="these same rows"):
            certify_margin(model, scaler().fit_transform(x), Y == "fig")
    certify_margin(model, scaler().fit(blobs(300, seed=1)[0]).transform(X), Y == "fig")
    pipeline = make_pipeline(scaler(), RidgeClassifier()).fit(X, Y)
    with pytest.raises(InputError, match="not PCA" if scaler is PCA else "these very rows"):
        certify_margin(pipeline, X, Y, chosen_without_sample=True)


def test_signs_pixels_and_indicators_are_not_taken_for_scaled_rows():
    signs, pixels = np.tile([[1, -1, 1], [-1, 1, -1]], (150, 1)), np.clip(X[:, :3].round(1), 0, 1)
    for x in (signs, pixels, np.eye(300, 3), np.full((300, 3), 0.1)):
        assert certify_margin(LinearModel(np.ones(3)), x, Y == "fig").vacuous


class Thresholded(LogisticRegression):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionTreeClassifier(), "for DecisionTreeClassifier.*certify_models"),
        (Thresholded(), "for Thresholded"),
        (GridSearchCV(RidgeClassifier(), {}, cv=2), "best_estimator_"),
        (SVC(kernel="sigmoid"), "sigmoid kernel is not positive"),
        (SVC(kernel="poly", coef0=-1), "negative coef0"),
        (SVC(kernel=lambda a, b: a @ b.T), "precomputed"),
        (make_pipeline(StandardScaler(), SVC()), "only before a linear model"),
        (make_pipeline(MinMaxScaler(clip=True), RidgeClassifier()), "clips"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(model, message):
    with pytest.raises(InputError, match=message):
        certify_margin(model.fit(X, Y), X, Y)


def test_unfitted_models_and_foreign_labels_are_refused():
    several = np.c_[Y == "fig", Y == "pear"]
    for model, y, message in [
        (SVC(), Y, "not fitted"),
        (RidgeClassifier().fit(X, Y), Y == "fig", r"label True.*'fig', 'pear'"),
        (RidgeClassifier().fit(X, Y), Y[1:], r"shape \(300,\)"),
        (RidgeClassifier().fit(X, several), several[:, 0], "several labels"),
    ]:
        with pytest.raises(InputError, match=message):
            certify_margin(model, X, y)
