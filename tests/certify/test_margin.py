import math

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import jaxrc
from jaxrc import certify_margin
from jaxrc._certify.margin import _share
from jaxrc.fitted import KernelModel, LinearModel, MLPModel
from tests.oracles import normal

X = normal(300, 4)
GRAM = np.exp(-0.3 * cdist(X, X, "sqeuclidean"))


def models(outputs):
    """Each model, its data, and its scores by NumPy."""
    w, v, alpha = normal(4, outputs), normal(6, outputs, seed=2), normal(300, outputs, seed=3)
    hidden, b, c, rbf = (
        normal(4, 6, seed=1),
        normal(6),
        normal(outputs, seed=4),
        jaxrc.Kernel(gamma=0.3),
    )
    return [
        (LinearModel(w, c), X, X @ w + c),
        (KernelModel(rbf, alpha[:20], X[:20], c), X, GRAM[:, :20] @ alpha[:20] + c),
        (KernelModel(jaxrc.Kernel("precomputed"), alpha), 9 * GRAM, 9 * GRAM @ alpha),
        (MLPModel([hidden, v], [b, c]), X, np.maximum(X @ hidden + b, 0) @ v + c),
        (MLPModel([hidden, v], activation="tanh"), X, np.tanh(X @ hidden) @ v),
    ]


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("index", range(5))
def test_the_empirical_terms_are_the_models_own(index, outputs):
    model, x, scores = models(outputs)[index]
    y = np.random.default_rng(0).integers(max(outputs, 2), size=300)
    if outputs == 1:
        margins = (2 * y - 1) * scores[:, 0]
    else:
        margins = np.array(
            [row[label] - np.delete(row, label).max() for row, label in zip(scores, y, strict=True)]
        )
    found = certify_margin(model, x, y, margin=0.7)
    assert 0.7 / 2 ** (1 / 8) < found.margin <= 0.7
    assert found.error == np.mean(margins <= 0)
    assert found.ramp_loss == pytest.approx(np.clip(1 - margins / found.margin, 0, 1).mean())
    assert found.vacuous
    assert "calibration" in repr(found)


def test_the_complexity_is_that_of_a_class_that_holds_the_model():
    y = np.arange(300) % 2
    for index, (outputs, factor) in [(0, (1, 1)), (0, (3, 2 * 3**0.5)), (2, (1, 1))]:
        model, x, _ = models(outputs)[index]
        found = certify_margin(model, x, y, margin=0.7)
        if index == 0:
            least = (
                np.linalg.norm(model.weights) * np.linalg.norm(X) / 300
                + np.linalg.norm(model.intercept) / 300**0.5
            )
        else:
            least = (
                math.sqrt((model.coefficients.T @ x @ model.coefficients).item() * np.trace(x))
                / 300
            )
        assert 1 <= found.certificate.complexity * found.margin / (factor * least) < 1.19
    model = models(1)[3][0]
    norms = [[np.linalg.norm(part) for part in parts] for parts in (model.weights, model.biases)]
    attained = jaxrc.estimate(jaxrc.MLP(6, norms[0], bias=norms[1]), X, key=0, draws=64).value
    found = certify_margin(model, X, y)
    assert attained < found.certificate.complexity * found.margin < 4 * attained


def test_a_rounded_gram_matrix_cannot_certify_random_labels():
    gram = np.exp(-0.1 * cdist(X[:, :2], X[:, :2], "sqeuclidean")).round(4)
    y = np.sign(normal(300, seed=5))
    values, vectors = np.linalg.eigh(gram)
    gains = 1 / values
    parts = (vectors.T @ y) ** 2 * gains
    gains[values < 0] *= (parts[values > 0].sum() / -parts[values < 0].sum()) ** 0.5
    alpha = vectors @ (gains * (vectors.T @ y))  # fits the labels, and αᵀGα is 0
    found = certify_margin(KernelModel(jaxrc.Kernel("precomputed"), alpha), gram, y)
    assert found.error < 0.1
    assert found.vacuous


def test_the_grids_shares_add_up_to_one():
    total = _share(None, 4) + sum(_share(index, 4) for index in range(-40_000, 40_000))
    assert 0.999 < total <= 1


def test_it_holds_for_a_model_fitted_on_the_sample_and_needs_its_terms_to():
    """Gaussian classes, where a linear classifier's risk has a closed form."""
    rng, mean, failed, bare = np.random.default_rng(0), np.full(10, 0.8), [], []
    for _ in range(100):
        y = rng.choice([-1, 1], 4000)
        x = rng.standard_normal((4000, 10)) + y[:, None] * mean
        w = np.linalg.lstsq(x, y)[0]
        found, risk = (
            certify_margin(LinearModel(w), x, y),
            stats.norm.sf(w @ mean / np.linalg.norm(w)),
        )
        failed.append(risk > found.risk_bound)
        bare.append(risk > found.error)
    assert np.mean(failed) <= 0.05 < 0.3 < np.mean(bare)
    assert found.risk_bound < 0.35
    assert certify_margin(LinearModel(w * 1e100), x, y).risk_bound == pytest.approx(
        found.risk_bound
    )
    assert (
        certify_margin(LinearModel(w), x, y, margin=found.margin / 3).risk_bound > found.risk_bound
    )


@pytest.mark.parametrize(
    ("model", "x", "y", "message"),
    [
        (np.ones(4), X, np.ones(300), "jaxrc.fitted"),
        (LinearModel(np.ones((1, 4))), X, np.ones(300), "transpose"),
        (LinearModel([1, 1, 1, np.nan]), X, np.ones(300), "NaN"),
        (LinearModel(np.ones(4)), np.where(X > 2, np.nan, X), np.ones(300), "NaN"),
        (LinearModel(np.ones(4)), X, np.arange(300), "labels"),
        (LinearModel(np.ones((4, 3))), X, np.arange(300), "labels"),
        (LinearModel(np.ones(4)), X, None, "labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(model, x, y, message):
    with pytest.raises(ValueError, match=message):
        certify_margin(model, x, y)
