"""Certificates for fitted scikit-learn models: how tight they are, how quick, and how they choose.

Prints the tables in docs/certificates.md. The MNIST rows need `pip install mlxtend`.

    python -m benchmarks.certificates [tightness] [scalers] [speed] [selection]
"""

import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from sklearn import base, datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jaxrc

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # x and y to fit on, then to test on
SEEDS = range(5)


def split(x: np.ndarray, y: np.ndarray, rows: int, seed: int) -> Split:
    """A random choice of `rows` examples, and the rest."""
    fit, test = np.split(np.random.default_rng(seed).permutation(len(x)), [rows])
    return x[fit], y[fit], x[test], y[test]


def cancer(seed: int) -> Split:
    """450 rows, standardised by the other 119."""
    x, y, test_x, test_y = split(*datasets.load_breast_cancer(return_X_y=True), 450, seed)
    scaler = StandardScaler().fit(test_x)
    return scaler.transform(x), y, scaler.transform(test_x), test_y


def digits(seed: int, classes: int = 2) -> Split:
    """1,400 digits, even against odd unless all ten `classes` are asked for."""
    x, y = datasets.load_digits(return_X_y=True)
    return split(x / 16, y % classes, 1400, seed)


def mnist(seed: int) -> Split:
    """800 zeros and ones."""
    from mlxtend.data import mnist_data

    x, y = mnist_data()
    return split(x[y < 2] / 255, y[y < 2], 800, seed)


def gaussian(seed: int, rows: int = 100_000, columns: int = 50) -> Split:
    """Two Gaussian classes, on which the best possible error is 5.5%."""
    rng = np.random.default_rng(seed)
    y = rng.choice([-1, 1], rows + 50_000)
    x = rng.standard_normal((len(y), columns))
    x += 1.6 / columns**0.5 * y[:, None]
    return x[:rows], y[:rows], x[rows:], y[rows:]


def logistic() -> LogisticRegression:
    """The default, run to convergence."""
    return LogisticRegression(max_iter=5000)


def figures(model: base.BaseEstimator, data: Split) -> list[float]:
    """Test error, the certificate, its Rademacher side, and a hold-out of 30% of the same rows."""
    x, y, test_x, test_y = data
    found, kept = jaxrc.certify_margin(model.fit(x, y), x, y), int(0.7 * len(x))
    errors = base.clone(model).fit(x[:kept], y[:kept]).predict(x[kept:]) != y[kept:]
    held = jaxrc.certify_models(errors, key=0, loss_range=(0, 1), loss_type="binary", draws=64)
    error = 1 - model.score(test_x, test_y)
    return [error, found.risk_bound, found.bounds["rademacher"], held.risk_bound]


def row(name: str, model: base.BaseEstimator, data: Callable[[int], Split]) -> str:
    """The means of `figures` over the seeds, and the range of the certificate."""
    found = np.array([figures(model, data(seed)) for seed in SEEDS])
    error, bound, rademacher, held = found.mean(0)
    spread = f"{bound:.3f} ({found[:, 1].min():.2f} to {found[:, 1].max():.2f})"
    return f"| {name} | {error:.3f} | {spread} | {rademacher:.2f} | {held:.3f} |"


def tightness() -> Iterator[str]:
    """Six binary models, and one of ten classes."""
    yield "| Model, data, rows | Test error | Certificate | Rademacher side | Hold-out |"
    yield row("Logistic, breast cancer, 450", logistic(), cancer)
    yield row("Default SVC, the same", SVC(), cancer)
    yield row("Default SVC, digits even against odd, 1,400", SVC(), digits)
    yield row("Logistic, MNIST 0 against 1, 800", logistic(), mnist)
    yield row("Default SVC, the same", SVC(), mnist)
    yield row("Logistic, 50 Gaussian features, 100,000", logistic(), gaussian)
    yield row("Logistic, all ten digits, 1,400", logistic(), lambda seed: digits(seed, 10))


def scalers() -> Iterator[str]:
    """Pipelines whose scaler is fitted on the sample."""

    def units(seed: int) -> Split:
        x, y, test_x, test_y = gaussian(seed)
        scale = np.geomspace(0.01, 1000, x.shape[1])
        return (x + 5) * scale, y, (test_x + 5) * scale, test_y

    model, raw = make_pipeline(StandardScaler(), logistic()), datasets.load_breast_cancer()
    yield row("Pipeline, breast cancer", model, lambda seed: split(raw.data, raw.target, 450, seed))
    yield row("Pipeline, Gaussian features in units from 0.01 to 1,000", model, units)


def speed() -> Iterator[str]:
    """Calls after the first, on 1,000,000 × 100."""
    x, y, *_ = gaussian(0, 1_000_000, 100)
    for name, model, dtype in [
        ("float64", logistic(), np.float64),
        ("float32", logistic(), np.float32),
        ("float64, in a Pipeline", make_pipeline(StandardScaler(), logistic()), np.float64),
    ]:
        rows, seconds = x.astype(dtype, copy=False), []
        model.fit(rows[:50_000], y[:50_000])
        for _ in range(4):
            start = time.perf_counter()
            found = jaxrc.certify_margin(model, rows, y)
            seconds.append(time.perf_counter() - start)
        yield f"{name}: {np.median(seconds[1:]):.2f} s for a bound of {found.risk_bound:.3f}"


def selection() -> Iterator[str]:
    """The mean test error of the model with the least certificate, and of 5-fold validation's."""
    linear = [logistic().set_params(C=10.0**power) for power in range(-3, 4)]
    kernel = [
        SVC(C=c, gamma=gamma) for c in (0.1, 1, 10) for gamma in (0.003, 0.01, 0.03, 0.1, 0.3)
    ]
    yield "| Search | By certificate | By cross-validation |"
    for name, models, data in [
        ("Logistic, breast cancer", linear, cancer),
        ("SVC, breast cancer", kernel, cancer),
        ("Logistic, digits", linear, digits),
        ("SVC, digits", kernel, digits),
    ]:
        picked = []
        for x, y, test_x, test_y in map(data, SEEDS):
            bounds = [jaxrc.certify_margin(each.fit(x, y), x, y).risk_bound for each in models]
            scores = [cross_val_score(each, x, y).mean() for each in models]
            best = (models[np.argmin(bounds)], models[np.argmax(scores)])
            picked.append([1 - each.score(test_x, test_y) for each in best])
        yield "| {} | {:.3f} | {:.3f} |".format(name, *np.mean(picked, 0))


if __name__ == "__main__":
    for part in (tightness, scalers, speed, selection):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            for line in part():
                print(line, flush=True)
