"""Paying for scikit-learn's scalers, which a Pipeline fits on the same rows as its classifier."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxrc._certify import costs
from jaxrc._certify.subject import Estimator, Form, checked_rows
from jaxrc._core.errors import InputError
from jaxrc._data.sample import Data
from jaxrc._data.stream import Stream
from jaxrc.fitted import LinearModel, Rows, Table, pieces

NAMES = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")


class Scaling(NamedTuple):
    """x ↦ (x − centre) / scale, with an entry of each for every column."""

    centre: np.ndarray
    scale: np.ndarray


def read(scaler: Estimator, x: Data, labels: np.ndarray, declared: bool) -> Scaling:
    """What a scaler does to `x`. Refuses one that is `declared` free of `x` and plainly is not."""
    name = type(scaler).__name__
    if not hasattr(scaler, "n_features_in_"):
        raise InputError(f"the Pipeline's {name} is not fitted")
    found = _scaling(scaler)
    if not declared and getattr(scaler, "clip", False):
        raise InputError(
            f"a {name} that clips is not linear, so it cannot be paid for: switch clip off, or fit "
            "it on other rows and pass chosen_without_sample=True"
        )
    if declared and _fitted_on(scaler, found, x, labels):
        raise InputError(
            f"the Pipeline's {name} was fitted on these very rows, against what was declared: "
            "fit it on other rows, and keep it so with sklearn's FrozenEstimator"
        )
    return found


def _fitted_on(scaler: Estimator, found: Scaling, x: Data, labels: np.ndarray) -> bool:
    """Whether it has the statistics of `x`, or of `x` with a weight on each class."""
    again = _scaling(type(scaler)(**scaler.get_params()).fit(x))
    if np.allclose(np.subtract(again, found) / found.scale, 0, atol=1e-5):
        return True
    if getattr(scaler, "var_", None) is None:
        return False
    rows, varies = checked_rows(x), scaler.var_ > 0
    means, squares = (
        np.array([part[labels == each].mean(0, np.float64) for each in np.unique(labels)])
        for part in (rows, rows * 1.0 * rows)
    )
    # About the scaler's own mean and spread, some mixture of the classes would have 0 and 1.
    first = (means - scaler.mean_) / found.scale
    second = (squares - 2 * scaler.mean_ * means + scaler.mean_**2) / found.scale**2 - 1
    gaps = np.hstack([first[:, varies], second[:, varies]])
    return gaps.shape[1] > len(gaps) and np.linalg.svdvals(gaps)[-1] < 1e-5


def _scaling(scaler: Estimator) -> Scaling:
    name, ones = type(scaler).__name__, np.ones(scaler.n_features_in_)
    scale = ones if scaler.scale_ is None else ones * scaler.scale_
    if name == "MinMaxScaler":
        return Scaling(-scaler.min_ / scale, 1 / scale)
    if name == "StandardScaler" and scaler.with_mean:
        return Scaling(ones * scaler.mean_, scale)
    centres = name == "RobustScaler" and scaler.with_centering
    return Scaling(ones * (scaler.center_ if centres else 0), scale)


def folded(model: LinearModel, scalings: list[Scaling], x: Table) -> tuple[Form, Form]:
    """`model` after `scalings`, as a linear model of features that are fixed or paid for.

    The raw columns cost nothing, but may give tiny margins. Columns under a roughly rounded scaling
    give nearly the margins of the true one, and cost some bits each, which many rows can afford.
    """
    weights, intercept = np.asarray(model.weights), np.asarray(model.intercept)
    centre, scale = np.zeros(len(weights)), np.ones(len(weights))
    for each in scalings:
        centre, scale = centre + scale * each.centre, scale * each.scale

    def on(rough: Scaling) -> LinearModel:
        shift = (rough.centre - centre) / scale
        return LinearModel(weights * (rough.scale / scale)[:, None], intercept + shift @ weights)

    powers = np.round(np.log2(scale))
    steps = np.round(centre / 2**powers)
    raw, rough = Scaling(0 * centre, 1 + 0 * scale), Scaling(steps * 2**powers, 2**powers)
    paid = {"the scaler": float(np.sum(costs.grid(powers) + costs.grid(steps)))}
    return Form(on(raw), x, {}), Form(on(rough), _scaled(x, rough), paid)


def _scaled(x: Table, by: Scaling) -> Rows:
    if isinstance(x, np.ndarray):
        return Stream(lambda: ((piece - by.centre) / by.scale for piece in pieces(x)), len(x))
    # No scaler that centres takes a sparse table.
    return scipy.sparse.csr_array(x @ scipy.sparse.diags_array(1 / by.scale))
