"""A classifier and its sample, in the one form that the margin bounds work on."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxrc._certify.costs import Costs
from jaxrc._core.errors import InputError
from jaxrc._core.tracing import is_staging, is_traced
from jaxrc._data.matrix import Source
from jaxrc._data.sample import Data, as_array
from jaxrc._data.scaling import host_peak
from jaxrc._data.sparse import Sparse
from jaxrc.classes._exact.kernel import Kernel
from jaxrc.fitted import Classifier, KernelModel, Rows, Table
from jaxrc.losses import margin as binary_margin
from jaxrc.losses import multiclass_margin

type Estimator = Any
"""scikit-learn is optional, so its types cannot be named."""


class Form(NamedTuple):
    """One way to write the classifier: a model, its features, and what choosing those cost."""

    model: Classifier
    x: Rows
    costs: Costs

    @property
    def kernel(self) -> Kernel | None:
        """The model's kernel, if it has one."""
        return self.model.kernel if isinstance(self.model, KernelModel) else None


class Charges(NamedTuple):
    """The examples that count as errors whatever their margins, a further cost, and why."""

    lost: np.ndarray
    cost: float
    notes: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Subject:
    """`forms` all give the same scores, and share δ equally. `labels` are numbers.

    With `pairs`, each pair of classes has a score, in the order of `itertools.combinations`, which
    is positive for the first of the two. A class that wins all its pairs is predicted.
    """

    forms: tuple[Form, ...]
    labels: np.ndarray
    pairs: bool = False
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """By how much the true class beats each rival, of shape (examples, rivals)."""
        if not np.isfinite(scores).all():
            raise InputError("the model's scores overflow")
        if (outputs := scores.shape[1]) == 1:
            binary_margin().check_labels(self.labels)
            return np.where(self.labels[:, None] > 0, scores, -scores)
        classes = math.isqrt(2 * outputs) + 1 if self.pairs else outputs
        multiclass_margin().check_labels(self.labels, classes)
        own, places = np.asarray(self.labels, int)[:, None], np.arange(classes - 1)
        rivals = places + (places >= own)
        if not self.pairs:
            return np.take_along_axis(scores, own, 1) - np.take_along_axis(scores, rivals, 1)
        columns = np.zeros((classes, classes), int)
        columns[np.triu_indices(classes, 1)] = np.arange(outputs)
        duels = np.take_along_axis(scores, (columns + columns.T)[own, rivals], 1)
        return np.where(own < rivals, duels, -duels)

    def error(self, scores: np.ndarray, least: np.ndarray) -> float:
        """The share of the sample that is wrong, given the scores and the least margins."""
        return float(np.mean(least <= 0))

    def charges(self, least: np.ndarray, delta: float) -> Charges:
        """Nothing, for a formula whose classes were fixed beforehand."""
        return Charges(np.zeros(len(least), bool), 0.0, ())


def checked_rows(x: Data) -> Table:
    """`x` as a finite table on the host."""
    data = as_array("x", x)
    if is_traced(data) or is_staging():
        raise InputError("a certificate needs concrete inputs, so it cannot go under jit or grad")
    if len(data.shape) != 2:
        raise InputError(f"x must have shape (examples, columns), got {data.shape}")
    if isinstance(data, Sparse):
        table = scipy.sparse.csr_array(data.matrix, dtype=np.float64, copy=True)
        table.sum_duplicates()
        if not np.isfinite(table.data).all():
            raise InputError("x holds NaN or infinity; values must be finite")
        return table
    if isinstance(data, Source):
        raise InputError("a margin certificate needs x as an array or a sparse table, not a stream")
    host_peak(data := np.asarray(data))
    return data
