import math

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import jaxrc
from jaxrc import certify_margin
from jaxrc._certify import costs, pac_bayes, ramp
from jaxrc._certify.uniform import Complexity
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
        assert 1 - 1e-12 < found.certificate.complexity * found.margin / (factor * least) < 1.19
    # Two ReLU units that share the budgets make any linear function of half the norms' product.
    model = models(1)[3][0]
    sums = np.linalg.norm(np.sign(normal(1000, 300, seed=7)) @ X, axis=1).mean() / 300
    attained = math.prod(map(np.linalg.norm, model.weights)) / 2 * sums
    found = certify_margin(model, X, y)
    assert attained < found.certificate.complexity * found.margin < 6 * attained
    assert (found.method, found.pac_bayes) == ("rademacher", None)


def gaussian_classes(rng, rows, mean):
    y = rng.choice([-1, 1], rows)
    return rng.standard_normal((rows, len(mean))) + y[:, None] * mean, y


def share(number, steps):
    """That of a point on the grid with so many steps to a doubling."""
    index = steps * math.log2(number)
    assert index == pytest.approx(round(index))
    doublings = abs(round(index) // steps)
    return 1 / (2 * steps * (doublings + 1) * (doublings + 2))


@pytest.mark.parametrize("kernel", [False, True])
def test_both_bounds_are_those_of_the_theorems_term_by_term(kernel):
    y = np.sign(X[:, 0] - 0.1)
    if kernel:
        alpha = y[:20] / 5
        model = KernelModel(jaxrc.Kernel(gamma=0.3), alpha, X[:20], -0.1)
        norm, scores = math.sqrt(alpha @ GRAM[:20, :20] @ alpha), GRAM[:, :20] @ alpha - 0.1
        lengths, left = np.ones(300), 0.05 / (4 * 2 * 9 * 12)  # γ is one digit, times 10⁻¹
    else:
        model, norm, scores = LinearModel([2, 0, 0, 0], -0.2), 2, 2 * X[:, 0] - 0.2
        lengths, left = np.linalg.norm(X, axis=1), 0.05
    found, bias = certify_margin(model, X, y), abs(model.intercept)
    bound, c = found.pac_bayes, found.pac_bayes.constant
    margins = y * scores / np.sqrt((norm**2 + bias**2 / c**2) * (lengths**2 + c**2))
    loss = stats.norm.cdf(bound.threshold - bound.sharpness * margins).mean()
    spread = 1 if kernel else (1 + bound.sharpness**2 / 5) ** -0.5
    divergence = (bound.sharpness * spread) ** 2 / 2 + 5 * ((spread**2 - 1) / 2 - math.log(spread))
    own = 0.9 * left * share(c, 2) * share(bound.threshold * spread, 4)
    rate = (divergence + math.log((2 + math.sqrt(150 * math.pi)) / own)) / 300
    limit = found.risk_bound * stats.norm.cdf(bound.threshold)
    assert loss < limit
    assert stats.entropy([loss, 1 - loss], [limit, 1 - limit]) == pytest.approx(rate)
    assert sum(found.terms.values()) == pytest.approx(found.risk_bound)

    budget = 2 ** (math.ceil(4 * math.log2(bias / norm)) / 4)
    own = 0.1 * left * share(budget, 4) * share(found.margin / norm, 8)
    complexity = norm * (np.linalg.norm(lengths) / 300 + budget / 300**0.5) / found.margin
    assert found.certificate.gap == pytest.approx(
        2 * complexity + 2 * math.sqrt(-math.log(own) / 600)
    )


def test_the_smoothed_loss_of_several_classes_is_that_of_noisy_weights():
    """Draws from the posterior. The sum over rivals may count an example more than once."""
    weights = 3 * normal(4, 3, seed=1)
    y = (X @ weights).argmax(1)
    bound = certify_margin(LinearModel(weights), X, y).pac_bayes
    noisy = bound.sharpness * weights / np.linalg.norm(weights) + normal(3000, 4, 3, seed=2)
    scores = X / np.linalg.norm(X, axis=1, keepdims=True) @ noisy
    leads = (scores[:, np.arange(300), y, None] - scores) / 2**0.5 + 1e9 * np.eye(3)[y]
    assert (leads <= bound.threshold).any(2).mean() == pytest.approx(bound.smoothed_loss, rel=0.06)
    divergence = 6 * math.log1p(bound.sharpness**2 / 12)
    own = 0.045 / 4 * share(bound.threshold / math.sqrt(1 + bound.sharpness**2 / 12), 4)
    assert 300 * bound.rate == pytest.approx(
        divergence + math.log((2 + math.sqrt(150 * math.pi)) / own)
    )


def test_the_moment_in_the_pac_bayes_inequality_by_enumeration():
    for rows in (1, 2, 3, 7, 100, 5000):
        counts = np.arange(rows + 1)
        moment = stats.binom.pmf(counts, rows, counts / rows).sum()
        assert 0.6 < moment / (2 + math.sqrt(math.pi * rows / 2)) <= 1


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


def test_the_shares_add_up_to_one_at_most():
    assert (
        0.999
        < np.exp(-costs.grid(np.arange(-40_000, 40_000), 4)).sum() + math.exp(-costs.ZERO)
        <= 1
    )
    decimals = {float(f"{digits}e{power}") for digits in range(1, 100) for power in range(-12, 12)}
    assert 0.12 < sum(math.exp(-costs.number(each)) for each in decimals) < 0.25
    assert costs.number(1 / 3) == pytest.approx(64 * math.log(2))


def failure_rates(rows, mean, runs):
    """How often each method falls below the known risk of a least-squares fit to Gaussians."""
    rng, failed = np.random.default_rng(0), []
    for _ in range(runs):
        x, y = gaussian_classes(rng, rows, mean)
        w = x.T @ np.linalg.solve(x @ x.T, y) if rows < len(mean) else np.linalg.lstsq(x, y)[0]
        found = certify_margin(LinearModel(w), x, y, delta=0.1)
        risk = stats.norm.sf(w @ mean / np.linalg.norm(w))
        failed.append([risk > each for each in (*found.bounds.values(), found.error)])
    return np.mean(failed, 0), found, risk


def test_each_method_holds_for_weights_and_margins_chosen_on_the_sample():
    (*methods, bare), found, risk = failure_rates(4000, np.full(3, 0.8), 50)
    assert max(methods) <= 0.1 < 0.3 < bare
    assert found.risk_bound < risk + 0.06 < found.bounds["rademacher"] < 0.45
    assert not found.vacuous


def test_each_method_needs_its_complexity_term_where_noise_is_memorised(monkeypatch):
    assert failure_rates(150, np.zeros(200), 20)[0].tolist() == [0, 0, 1]
    settings = pac_bayes._settings
    monkeypatch.setattr(pac_bayes, "_settings", lambda *a: (settings(*a)[0], 0 * settings(*a)[1]))
    monkeypatch.setattr(ramp, "_complexity", lambda *_: Complexity(0.0, 0.0, ""))
    assert failure_rates(150, np.zeros(200), 5)[0].tolist() == [1, 1, 1]


def test_a_kernel_whose_gamma_is_chosen_on_the_sample_holds():
    """Labels are the sign of a coordinate, and one in ten is flipped. The risk is by quadrature."""
    rng, grid = np.random.default_rng(0), stats.norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None]
    for _ in range(12):
        x = rng.standard_normal((1000, 1))
        y = np.sign(x[:, 0]) * rng.choice([1, -1], 1000, p=[0.9, 0.1])
        gamma = 0.5 / x.var()
        alpha = np.linalg.lstsq(np.exp(-gamma * (x - x[:3].T) ** 2), y, rcond=0.05)[0]
        found = certify_margin(KernelModel(jaxrc.Kernel(gamma=gamma), alpha, x[:3]), x, y)
        scores = np.exp(-gamma * (grid - x[:3].T) ** 2) @ alpha
        assert 0.1 + 0.8 * np.mean(scores * grid[:, 0] <= 0) < found.risk_bound
    assert found.paid == {"the kernel's gamma": pytest.approx(64)}


def test_scale_changes_nothing_and_examples_of_length_zero_are_errors():
    y = np.sign(X[:, 0])
    found, large = (certify_margin(LinearModel([w, 0, 0, 0]), X, y) for w in (1, 1e200))
    assert large.bounds == pytest.approx(found.bounds)
    for size in (0, 1e-170):
        x = np.where(np.arange(300)[:, None] < 90, size * X, X)
        assert 0.3 < certify_margin(LinearModel([1, 0, 0, 0]), x, y).risk_bound < 0.7


def test_it_says_what_guessing_would_give():
    x, y = X - 1.3, X[:, 0] > 1.3
    found = certify_margin(LinearModel([1, 0, 0, 0]), x, y)
    assert found.baseline == pytest.approx(y.mean())
    assert found.vacuous
    assert found.baseline < found.risk_bound < 0.5
    for words in ("vacuous", "jaxrc.certify_models(", "4.5% for PAC-Bayes and 0.5% for Rad"):
        assert words in repr(found)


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
        (LinearModel(np.ones(4)), X * 1e200, np.ones(300), "overflows"),
        (LinearModel(np.ones(4)), jaxrc.Stream([X], 300), np.ones(300), "not a stream"),
        (LinearModel(np.ones((4, 500_000))), X, np.ones(300), "limited to"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(model, x, y, message):
    with pytest.raises(ValueError, match=message):
        certify_margin(model, x, y)
