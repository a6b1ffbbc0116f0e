"""The functions that a user's own training procedure can reach."""

import os
import re

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.checks import count
from jaxrc._core.compiling import compiled
from jaxrc._core.errors import InputError, NoProofError
from jaxrc._core.keys import Words, probes
from jaxrc._core.numerics import ceil_pow2
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.types import Array, Index, Scalar
from jaxrc._data.sample import Sample
from jaxrc._signs import Signs
from jaxrc.classes._search.refit import Estimator, Fitter, Template
from jaxrc.classes.base import FunctionClass, Modelled, Problem, Solver, Suprema


@pytree
class Learner(FunctionClass):
    """The functions that `estimator` can fit. A copy is fitted to each draw of signs.

    A fit need not be the best function for its signs, so estimates are "lower". A classifier's
    values are ±1, and any other estimator's are its predictions.

    Args:
        estimator: Anything with `fit(x, y)` and `predict(x)`. It is copied, and never changed. A
            `random_state` of None is set from the key, anew for each fit.
        classifier: Whether to fit the labels 0 and 1, and read predictions above ½ as +1. If not,
            the targets are ±1. By default, this is what its scikit-learn tags say.
        jobs: The most processes to use, if joblib is installed; −1 for one on each core. They are
            started only for a job that is long enough to gain.

    Example:
        One nearest neighbour memorises any labels.

        >>> from sklearn.neighbors import KNeighborsClassifier
        >>> cls = jaxrc.Learner(KNeighborsClassifier(1))
        >>> found = jaxrc.estimate(cls, [[3.0, 0.0], [0.0, 4.0]], key=0)
        >>> round(found.value, 3), found.kind
        (1.0, 'lower')
    """

    template: Template = static()
    jobs: int = static()
    needs_loss = pads = True

    def __init__(
        self, estimator: Estimator, *, classifier: bool | None = None, jobs: int = -1
    ) -> None:
        jobs = -1 if jobs == -1 else count("jobs, unless it is -1,", jobs)
        settle(self, template=Template.of(estimator, classifier), jobs=jobs)

    def __repr__(self) -> str:
        return f"Learner({self.template.estimator!r})"

    def bind(self, sample: Sample) -> Problem:
        x = sample.array if sample.traced else np.asarray(sample.array)
        name = type(self.template.estimator).__name__
        return Problem(
            _Refits(x, Fitter(self.template, self.jobs), sample.centre, sample.traced),
            "lower",
            usual_draws=256,
            notes=(f"by fitting {name} to each draw",),
            failure=f"the predictions of {name} are not finite",
        )

    @property
    def two_values(self) -> tuple[float, float] | None:
        return (-1.0, 1.0) if self.template.classifier else None

    def upper(self) -> FunctionClass:
        raise NoProofError("nothing is proved about the functions that a Learner did not fit")

    def model(self, sample: Sample) -> Modelled:
        raise InputError(
            "a loss can follow a Learner only if it is a classifier, and the loss takes one score"
        )

    def wants_float64(self, rows: int) -> bool:
        return False  # the estimator gets the data as it is

    def witness(self, sample: Sample) -> list[str | Array]:
        template = self.template
        settings = f"{type(template.estimator).__name__} {sorted(template.settings.items())}"
        x = np.asarray(sample.array)
        fits = [template.correlation(x, signs, 0) for signs in np.sign(probes(2, sample.rows))]
        words = re.sub(r" at 0x\w+", "", f"Learner {template.classifier} {settings}")
        return [words, np.array([*fits, sample.rows])]


@pytree
class _Refits(Solver):
    """Fits on the host. Under a JAX transform the device calls back to it."""

    x: Array
    fitter: Fitter = static()
    mean_only: bool = static()
    traced: bool = static()

    def solve(self, signs: Signs, key: Words) -> Suprema:
        # Most learners fit −σ as well as σ, so for the mean a new draw is worth more.
        sides = (1,) if self.mean_only and not signs.enumerated else (1, -1)
        stop = signs.first + signs.blocks if signs.stop is None else signs.stop
        shape = (len(sides), signs.size, signs.blocks)

        def fit(x: Array, spelled: Array, key: Words, first: Index, stop: Index) -> np.ndarray:
            x, found = np.asarray(x), np.zeros(shape, np.float32)
            spelled = np.asarray(spelled)[..., : len(x)]  # the rest is padding
            if self.traced and not (np.isfinite(x).all() and np.isfinite(spelled).all()):
                return found + np.nan
            wanted = max(int(stop) - int(first), 0)
            rows = np.stack([side * spelled[:, :wanted] for side in sides]).reshape(-1, len(x))
            # One seed for all would move every fit alike, which no spread of the fits could show.
            places = np.ndindex(*shape[:2], min(wanted, signs.blocks))
            seeds = (_seed(*np.asarray(key), side, k, int(first) + b) for side, k, b in places)
            draws = list(zip(rows, seeds, strict=True))
            sums = self.fitter(x, draws, len(sides) * int(stop) * signs.size)
            found[:, :, :wanted] = sums.reshape(len(sides), signs.size, -1)
            return found

        given = (self.x, _spell(signs), key, signs.first, stop)
        if self.traced:
            like = jax.ShapeDtypeStruct(shape, np.float32)
            found = jax.pure_callback(fit, like, *given, vmap_method="sequential")
        else:
            found = fit(*given)
        return Suprema(jnp.asarray(found[0]), jnp.asarray(found[-1]))

    def leap(self, factors: Array | None) -> Scalar:
        return 2.0 if factors is None else 2 * jnp.abs(factors).max()  # the targets are ±1

    def batch(self, size: int) -> int:
        return max(1, max(32, ceil_pow2(4 * (os.cpu_count() or 1))) // size)

    @property
    def on_host(self) -> bool:
        return not self.traced


def _seed(*words: int) -> int:
    return int(np.random.SeedSequence(list(map(int, words))).generate_state(1)[0]) >> 1


_spell = compiled(lambda signs: signs.spell())
