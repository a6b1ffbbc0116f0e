"""Reading a fitted scikit-learn classifier, without importing scikit-learn.

Classes are matched exactly. A subclass, or anything else that merely has `coef_`, could agree with
the formula on the sample and predict otherwise elsewhere.
"""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse
from scipy import special

from jaxrc._certify import costs, scalers
from jaxrc._certify.certificate import one_each
from jaxrc._certify.subject import Charges, Estimator, Form, Subject, checked_rows
from jaxrc._core.errors import InputError
from jaxrc._core.types import ArrayLike
from jaxrc._data.sample import Data
from jaxrc.classes._exact.kernel import Kernel
from jaxrc.fitted import (
    Classifier,
    KernelModel,
    LinearModel,
    MLPModel,
    Table,
    check_entries,
    dense,
)

_LINEAR = [
    "LogisticRegression",
    "LogisticRegressionCV",
    "LinearSVC",
    "SGDClassifier",
    "Perceptron",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "PassiveAggressiveClassifier",
    "LinearDiscriminantAnalysis",
]
_SUPPORT_VECTORS, _NETWORK = ("SVC", "NuSVC"), "MLPClassifier"
_HOLD_OUT = "hold some rows out and use jaxrc.certify_models, which takes any model"
_DECLARE = "fit the scaler on other rows and pass chosen_without_sample=True"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Estimated(Subject):
    """With the estimator's own word on the sample: its scores or probabilities, and its errors."""

    name: str
    classes: int
    said: np.ndarray
    wrong: np.ndarray

    def error(self, scores: np.ndarray, least: np.ndarray) -> float:
        """The estimator's own error. Refuses scores that are not the estimator's."""
        usual, digits = np.abs(scores).mean(), 1e-3 if self.said.dtype == np.float32 else 1e-6
        room = digits * (usual + np.abs(scores).max(1))
        if self.name == _NETWORK:
            binary, room = scores.shape[1] == 1, room + digits
            scores = special.expit(scores * [-1, 1]) if binary else special.softmax(scores, 1)
        differs = np.abs(scores - self.said.reshape(len(scores), -1)).max(1) > room
        differs |= ~np.isfinite(self.said).reshape(len(scores), -1).all(1)
        if (rows := np.flatnonzero(differs | (self.wrong & (least > 2 * room)))).size:
            raise InputError(
                f"the scores that jaxrc works out from this {self.name}'s fields are not its own "
                f"at row {rows[0]}, so the bound would be for another classifier. If x is float32, "
                f"refit in float64; otherwise {_HOLD_OUT}"
            )
        return float(self.wrong.mean())

    def charges(self, least: np.ndarray, delta: float) -> Charges:
        """For classes that came from the sample, and errors that its own rounding makes."""
        counts = np.bincount(self.labels, minlength=self.classes)
        rare, cost = costs.classes(counts, delta)
        note = (
            f"Examples of a class with {counts[rare].max(initial=0):,} or fewer count as errors, "
            "since others as rare may have gone unseen."
        )
        lost = rare[self.labels] | (self.wrong & (least > 0))
        return Charges(lost, cost, (note,) * bool(counts[rare].any()))


def read(estimator: Estimator, x: Data, rows: Table, y: ArrayLike, declared: bool) -> Subject:
    """`estimator` on `x`, whose checked values are `rows`. Its scalers may be `declared` free."""
    *steps, last = list(_steps(estimator)) or [estimator]
    name, fitted = _check_classifier(last), []
    for step in steps:
        if _name(step) not in scalers.NAMES:
            raise InputError(
                f"a Pipeline may hold only {', '.join(scalers.NAMES)} before its classifier, not "
                f"{type(step).__name__}: fit that on other rows, and certify the last step on the "
                "transformed x"
            )
    labels, classes = _class_numbers(last, y, rows.shape[0]), len(last.classes_)
    pairs = name in _SUPPORT_VECTORS and classes > 2
    outputs = classes * (classes - 1) // 2 if pairs or classes == 2 else classes
    check_entries("the table of scores", rows.shape[0], outputs)
    model = _model(last, name, rows)
    if steps and not (declared or isinstance(model, LinearModel)):
        raise InputError(
            "a scaler that was fitted on the sample can be paid for only before a linear model, "
            f"and this {name} is not one: {_DECLARE}"
        )
    with _own_errors(estimator):
        for step in steps:
            fitted.append(scalers.read(step, x, labels, declared))
            x = _changed(step, copy=True).transform(x)
        if name == _NETWORK:
            said = last.predict_proba(x)
        else:
            by_pairs = {"decision_function_shape": "ovo", "break_ties": False} if pairs else {}
            said = _changed(last, **by_pairs).decision_function(x)
        predicted = last.predict(x)
    if predicted.ndim > 1:
        raise InputError(
            f"this {name} gives an example several labels, so it has no one error rate"
        )
    wrong = predicted != last.classes_[labels]
    found = {"pairs": pairs, "name": name, "classes": classes, "said": said, "wrong": wrong}
    if not steps:
        return _Estimated((Form(model, rows, {}),), labels, **found)
    if declared:
        trusted = ("the Pipeline's scalers were fitted without this sample",)
        return _Estimated((Form(model, checked_rows(x), {}),), labels, assumptions=trusted, **found)
    assert isinstance(model, LinearModel)
    note = f"The scaler is paid for. It is free if you {_DECLARE}."
    return _Estimated(scalers.folded(model, fitted, rows), labels, notes=(note,), **found)


def _name(estimator: Estimator) -> str | None:
    """The name of its class, if that is scikit-learn's own."""
    kind = type(estimator)
    return kind.__name__ if kind.__module__.startswith("sklearn.") else None


def _steps(estimator: Estimator) -> Iterator[Estimator]:
    if _name(estimator) == "Pipeline":
        for _, step in estimator.steps:
            yield from () if step is None or isinstance(step, str) else _steps(step)
    elif _name(estimator) == "FrozenEstimator":
        yield from _steps(estimator.estimator)
    else:
        yield estimator


def _check_classifier(estimator: Estimator) -> str:
    """Its name, if it is of a kind that can be certified, and fitted."""
    name = _name(estimator)
    if name is None or name not in (*_LINEAR, *_SUPPORT_VECTORS, _NETWORK):
        remedy = "pass its best_estimator_" if hasattr(estimator, "best_estimator_") else _HOLD_OUT
        raise InputError(
            f"there is no margin certificate for {type(estimator).__name__}, only for jaxrc.fitted "
            f"and scikit-learn's own linear classifiers, SVC, NuSVC and MLPClassifier: {remedy}"
        )
    if not hasattr(estimator, "classes_"):
        raise InputError(f"this {name} is not fitted: call its fit method first")
    return name


def _class_numbers(estimator: Estimator, y: ArrayLike, rows: int) -> np.ndarray:
    known = np.asarray(estimator.classes_).tolist()
    if len(known) < 2:
        raise InputError(f"the estimator knows only one class, {known[0]!r}")
    numbers = {label: number for number, label in enumerate(known)}
    try:
        return np.fromiter(map(numbers.__getitem__, one_each(y, rows)), int, rows)
    except KeyError as error:
        raise InputError(
            f"y holds the label {error.args[0]!r:.40}, and the estimator's are {known!r:.80}"
        ) from None


def _changed(estimator: Estimator, **settings: object) -> Estimator:
    """A shallow copy with other settings, which leaves the caller's own alone."""
    other = copy.copy(estimator)
    vars(other).update(settings)
    return other


@contextlib.contextmanager
def _own_errors(estimator: Estimator) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"this {type(estimator).__name__} cannot score x: {error}") from None


def _array(values: np.ndarray | scipy.sparse.sparray) -> np.ndarray:
    table = scipy.sparse.csr_array(values) if scipy.sparse.issparse(values) else values
    return np.asarray(dense(table), np.float64)


def _model(estimator: Estimator, name: str, rows: Table) -> Classifier:
    if name == _NETWORK:
        return _network(estimator)
    if name in _SUPPORT_VECTORS:
        return _support_vectors(estimator, name, rows)
    return LinearModel(np.atleast_2d(_array(estimator.coef_)).T, estimator.intercept_)


def _network(estimator: Estimator) -> Classifier:
    weights, biases = (
        list(map(_array, part)) for part in (estimator.coefs_, estimator.intercepts_)
    )
    if estimator.activation == "identity" or len(weights) == 1:
        whole, bias = weights[0], biases[0]
        for layer, own in zip(weights[1:], biases[1:], strict=True):
            whole, bias = whole @ layer, bias @ layer + own
        return LinearModel(whole, bias)
    if estimator.activation != "logistic":
        return MLPModel(weights, biases, estimator.activation)
    for index in range(len(weights) - 1):  # the logistic function is ½ + ½ tanh(z/2)
        weights[index], biases[index] = weights[index] / 2, biases[index] / 2
        weights[index + 1] = weights[index + 1] / 2
        biases[index + 1] = biases[index + 1] + weights[index + 1].sum(0)
    return MLPModel(weights, biases, "tanh")


def _support_vectors(estimator: Estimator, name: str, rows: Table) -> Classifier:
    kernel, intercept, columns = estimator.kernel, estimator.intercept_, rows.shape[1]
    if callable(kernel):
        raise InputError(f"this {name}'s kernel is a function: refit it with kernel='precomputed'")
    if kernel == "sigmoid" or (kernel == "poly" and estimator.coef0 < 0):
        which = "the sigmoid kernel" if kernel == "sigmoid" else "'poly' with a negative coef0"
        raise InputError(f"{which} is not positive semi-definite, so it has no margin: {_HOLD_OUT}")
    if len(estimator.n_support_) != len(estimator.classes_):
        raise InputError(
            f"this {name} was fitted with no weight on a class, so it predicts under the "
            "wrong names: fit it again without that class's rows"
        )
    coefficients, centres = _pair_coefficients(estimator), estimator.support_vectors_
    if kernel == "linear":
        return LinearModel(centres.T @ coefficients, intercept)
    if kernel == "precomputed":
        if rows.shape != estimator.shape_fit_:
            raise InputError(f"x must be the Gram matrix that this {name} was fitted on")
        every = np.zeros((columns, coefficients.shape[1]))
        every[estimator.support_] = coefficients
        return KernelModel(Kernel(kernel), every, None, intercept)
    # "scale" is worked out in fit, and kept nowhere else. A wrong value would fail the comparison.
    gamma = None if estimator._gamma == 1 / columns else float(estimator._gamma)
    shape = {"degree": estimator.degree, "coef0": estimator.coef0} if kernel == "poly" else {}
    return KernelModel(
        Kernel(kernel, gamma=gamma, **shape), coefficients, _array(centres), intercept
    )


def _pair_coefficients(estimator: Estimator) -> np.ndarray:
    """A column for each pair of classes. LIBSVM stores a row for each rival of a vector's class."""
    packed, classes = _array(estimator.dual_coef_), range(len(estimator.classes_))
    owner = np.repeat(classes, estimator.n_support_)
    pairs = list(itertools.combinations(classes, 2))
    check_entries("the table of coefficients", len(owner), len(pairs))
    return np.stack([packed[j - 1] * (owner == i) + packed[i] * (owner == j) for i, j in pairs], 1)
