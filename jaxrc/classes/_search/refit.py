"""Fitting copies of an estimator. Worker processes import this module, so it leaves out JAX."""

import copy
import dataclasses
import functools
import importlib.util
import inspect
import itertools
import time
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from jaxrc._core.errors import InputError

START_SECONDS = 2.0  # what worker processes take to start
ROUND_SECONDS = 0.02  # and to be handed one round of fits

type Draw = tuple[np.ndarray, int]
"""The multipliers of one fit, and its seed."""


class Estimator(Protocol):
    """What scikit-learn's models, and many others, can do."""

    def fit(self, x: np.ndarray, y: np.ndarray, /) -> object: ...

    def predict(self, x: np.ndarray, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Template:
    """An estimator that is only ever copied.

    Attributes:
        classifier: Whether it is fitted to the labels 0 and 1, and not to the numbers ±1.
        weighted: Whether its `fit` takes `sample_weight`.
    """

    estimator: Estimator
    classifier: bool
    weighted: bool

    @classmethod
    def of(cls, estimator: Estimator, classifier: bool | None) -> "Template":
        """A copy of the user's estimator, which forgets any earlier fit if it knows how."""
        methods = (getattr(estimator, name, None) for name in ("fit", "predict"))
        if isinstance(estimator, type) or not all(map(callable, methods)):
            raise InputError(
                "Learner takes an object with fit(x, y) and predict(x), such as "
                f"DecisionTreeClassifier(max_depth=3); got {estimator!r:.80}"
            )
        if classifier is None:
            tags = getattr(estimator, "__sklearn_tags__", lambda: None)()
            sort = getattr(tags, "estimator_type", None) or getattr(
                estimator, "_estimator_type", ""
            )
            classifier = sort == "classifier"
        fresh = getattr(estimator, "__sklearn_clone__", lambda: estimator)()
        weighted = "sample_weight" in inspect.signature(estimator.fit).parameters
        return cls(copy.deepcopy(fresh), bool(classifier), weighted)

    @property
    def settings(self) -> dict[str, object]:
        """Its parameters, with those of any estimators inside it."""
        own = getattr(self.estimator, "__dict__", {})
        return dict(getattr(self.estimator, "get_params", lambda: own)())

    @functools.cached_property
    def _unseeded(self) -> list[str]:
        return [n for n, v in self.settings.items() if n.endswith("random_state") and v is None]

    def _copy(self, seed: int) -> Estimator:
        """A copy in which `seed` fills each `random_state` that was left open."""
        estimator = copy.deepcopy(self.estimator)
        if self._unseeded and hasattr(estimator, "set_params"):
            estimator.set_params(**dict.fromkeys(self._unseeded, seed))
        return estimator

    def correlation(self, x: np.ndarray, multipliers: np.ndarray, seed: int) -> float:
        """Σ m_i f(x_i), for the function f that comes of fitting the signs of the m_i."""
        rows = np.flatnonzero(multipliers)
        if not len(rows):
            return 0.0
        own = multipliers[rows].astype(np.float64)
        try:
            # Indexing copies, so an estimator that writes to its input spoils nothing.
            found = np.asarray(self._fitted(x, rows, own, seed).predict(x[rows]), np.float64)
        except (ValueError, TypeError) as error:
            name = type(self.estimator).__name__
            raise InputError(f"{name} could not be fitted to random signs: {error}") from error
        if found.size != len(rows):
            raise InputError(f"predict must give one number for each row, got shape {found.shape}")
        if not np.isfinite(found).all():
            return np.nan
        values = np.where(found > 0.5, 1, -1) if self.classifier else found
        return float(np.sum(own * values.ravel()))

    def _fitted(
        self, x: np.ndarray, rows: np.ndarray, multipliers: np.ndarray, seed: int
    ) -> Estimator:
        sizes = np.abs(multipliers)
        options = {"sample_weight": sizes / sizes.mean()} if self.weighted and np.ptp(sizes) else {}
        labels = (multipliers > 0).astype(int) if self.classifier else np.sign(multipliers)
        model = self._copy(seed)
        try:
            model.fit(x[rows], labels, **options)
        except ValueError:
            if not self.classifier or np.ptp(labels):
                raise
            # Many classifiers insist on two labels. What they fit instead is still in the class.
            labels[sizes.argmin()] ^= 1
            model = self._copy(seed)
            model.fit(x[rows], labels, **options)
        return model


class Fitter:
    """Runs the fits of one job: here, or in joblib's workers where starting them will pay."""

    def __init__(self, template: Template, jobs: int) -> None:
        self.template = template
        self.jobs = jobs if importlib.util.find_spec("joblib") else 1
        self.times: list[float] = []

    def __call__(self, x: np.ndarray, draws: list[Draw], fits: int) -> np.ndarray:
        """The correlation for each of `draws`, in a job of about so many `fits`."""
        template, found = self.template, list[float]()
        while len(found) < len(draws) and not self._pays(len(draws), fits):
            started = time.perf_counter()
            found.append(template.correlation(x, *draws[len(found)]))
            self.times = sorted([*self.times, time.perf_counter() - started])[:2]
        if rest := draws[len(found) :]:
            import joblib

            shares = itertools.batched(rest, -(-len(rest) // joblib.effective_n_jobs(self.jobs)))
            calls = (joblib.delayed(_correlations)(template, x, share) for share in shares)
            for part in joblib.Parallel(self.jobs)(calls):
                found += part
        return np.array(found)

    def _pays(self, at_once: int, fits: int) -> bool:
        """Two workers save half of the time. The first fit is slow to warm up, so take two."""
        if self.jobs == 1 or len(self.times) < 2:
            return False
        saved = self.times[0] / 2
        return saved * at_once > ROUND_SECONDS and saved * fits > START_SECONDS


def _correlations(template: Template, x: np.ndarray, draws: Iterable[Draw]) -> list[float]:
    return [template.correlation(x, *draw) for draw in draws]
