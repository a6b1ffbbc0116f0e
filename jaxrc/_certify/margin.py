"""`jaxrc.certify_margin`: a bound on the error rate of a classifier that is already fitted."""

import math
from typing import NamedTuple

import numpy as np

from jaxrc._certify import costs, estimators
from jaxrc._certify.certificate import ASSUMPTIONS, guessing_error
from jaxrc._certify.costs import Costs
from jaxrc._certify.given import assumed_given
from jaxrc._certify.inequalities import INEQUALITIES, Inequality
from jaxrc._certify.margin_result import PAC_BAYES_SHARE, MarginCertificate
from jaxrc._certify.pac_bayes import PacBayesBound, pac_bayes
from jaxrc._certify.ramp import Ramp, RampBound
from jaxrc._certify.rescaled import check_not_rescaled
from jaxrc._certify.subject import Estimator, Form, Subject, checked_rows
from jaxrc._core.checks import nonnegative, one_of, probability
from jaxrc._core.errors import InputError
from jaxrc._core.types import ArrayLike
from jaxrc._data.sample import Data, as_labels
from jaxrc._engine.bind import make_sample
from jaxrc.fitted import Classifier, Features, KernelModel, dense

_FIXED = "the features and the kind of model were fixed before the sample was seen"
_OWN_KERNEL = "the kernel is positive semi-definite, and nothing in it was fitted on the sample"
_AS_GIVEN = (
    "This is for the kernel as given. For an SVC, whose defaults differ, pass the SVC itself."
)


class _Bounds(NamedTuple):
    """What one form of the classifier gives."""

    error: float
    ramp: RampBound
    smooth: PacBayesBound | None
    paid: Costs
    notes: tuple[str, ...]

    @property
    def least(self) -> float:
        return min(self.ramp.total, self.smooth.risk_bound if self.smooth else math.inf)


def certify_margin(
    model: Classifier | Estimator,
    x: Data,
    y: ArrayLike | None,
    *,
    delta: float = 0.05,
    margin: float | None = None,
    inequality: Inequality = "mcdiarmid",
    chosen_without_sample: bool = False,
) -> MarginCertificate:
    """Bound the 0-1 error of `model`, which may have been fitted on this very sample.

    A linear or kernel model gets the lesser of a PAC-Bayes and a Rademacher bound, which share δ
    nine to one. A network gets the second. Both hold for all weights at once, and pay for a named
    kernel's numbers and for a Pipeline's scaler. Nothing is random.

    Args:
        model: A fitted scikit-learn linear classifier, SVC, NuSVC or MLPClassifier, or a Pipeline
            of scalers and a linear classifier. Or a model from `jaxrc.fitted`.
        x: The examples, dense or sparse, as the model takes them.
        y: An estimator's own labels. For `jaxrc.fitted`, labels in {−1, 1} or {0, 1} for one
            output, and otherwise class numbers from 0.
        delta: The probability with which the bound may fail.
        margin: For the Rademacher bound; it is rounded down to a grid. By default it is the best.
        inequality: For the Rademacher bound, as in `certify`.
        chosen_without_sample: Declares that a Pipeline's scalers were fitted on other rows. They
            then cost nothing, and an SVC or a network may follow them. As for `certify`, it also
            vouches for the numbers that a kernel of your own holds.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> rng = np.random.default_rng(0)
        >>> y = rng.choice(["cat", "dog"], 5000)
        >>> x = rng.standard_normal((5000, 5)) + np.where(y == "cat", 1, -1)[:, None]
        >>> found = jaxrc.certify_margin(LogisticRegression().fit(x, y), x, y)
        >>> round(found.error, 2), round(found.risk_bound, 2), found.method, found.vacuous
        (0.01, 0.03, 'pac_bayes', False)
    """
    delta = probability("delta", delta)
    one_of("inequality", inequality, INEQUALITIES)
    if margin is not None and not nonnegative("margin", margin):
        raise InputError("margin must be positive")
    if y is None:
        raise InputError("a margin certificate needs the labels: pass y")
    rows = checked_rows(x)
    if isinstance(model, Classifier):
        labels = np.asarray(as_labels("y", y, rows.shape[0]))
        notes = (_AS_GIVEN,) * isinstance(model, KernelModel)
        subject = Subject((Form(model, rows, {}),), labels, notes=notes)
    else:
        subject = estimators.read(model, x, rows, y, chosen_without_sample is True)
    kernel = subject.forms[0].kernel
    precomputed = kernel is not None and kernel.kernel == "precomputed"
    unseen = [_OWN_KERNEL] * (precomputed or (kernel is not None and callable(kernel.kernel)))
    if kernel is not None and callable(kernel.kernel):
        sample = make_sample(kernel, dense(rows[:1]), None)[0]
        unseen += assumed_given(kernel, sample, chosen_without_sample)
    check_not_rescaled(rows, peaks=not precomputed)
    ramp = Ramp(delta, margin, inequality, (ASSUMPTIONS[0], _FIXED, *unseen, *subject.assumptions))
    with np.errstate(invalid="ignore", over="ignore"):
        best = min((_bounds(subject, form, ramp) for form in subject.forms), key=lambda b: b.least)
    return MarginCertificate(
        best.error,
        *best.ramp,
        pac_bayes=best.smooth,
        baseline=guessing_error(subject.labels, rows.shape[0]),
        paid={name: cost / math.log(2) for name, cost in best.paid.items()},
        notes=(*subject.notes, *best.notes),
    )


def _bounds(subject: Subject, form: Form, ramp: Ramp) -> _Bounds:
    """Every method that applies to one form. The forms share δ equally."""
    placed = form.model.place(form.x)
    margins = subject.margins(placed.scores)
    least = margins.min(1)
    error = subject.error(placed.scores * placed.unit, least * placed.unit)
    lost, cost, notes = subject.charges(least, ramp.delta)
    margins[lost], least[lost] = -np.inf, 0  # a whole loss for either method
    paid = form.costs | (costs.kernel(form.kernel) if form.kernel else {})
    cost += math.log(len(subject.forms) / ramp.delta) + sum(paid.values())
    smooth = None
    if isinstance(placed.within, Features):
        # A difference of two scores draws on two rows of weights, so it has √2 times the noise.
        differences = placed.scores.shape[1] > 1 and not subject.pairs
        margins = margins / math.sqrt(2) if differences else margins
        smooth = pac_bayes(margins, placed.within, cost - math.log(PAC_BAYES_SHARE))
        cost -= math.log(1 - PAC_BAYES_SHARE)
    return _Bounds(error, ramp.bound(least, placed, form.x, cost), smooth, paid, notes)
