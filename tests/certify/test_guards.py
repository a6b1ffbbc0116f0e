"""A certificate asks about whatever may have been fitted on its sample."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

import jaxrc
from jaxrc import Finite, InputError, Kernel, Linear, Parametric, certify, compose, losses
from jaxrc.classes.base import FunctionClass, Problem, Solver, Suprema, pytree
from jaxrc.sets import Ball, Box, Frozen, PerLeaf
from tests.oracles import normal

X, Y = np.float32(normal(12, 6)), np.sign(normal(12, seed=1))
FITTED = np.linalg.lstsq(X, Y)[0]
FLOATS = FITTED.tolist()
RAMP, OPTIONS = losses.ramp(), {"key": 0, "loss_range": (0, 1)}


def shifted(scores):
    return Parametric(lambda b, x: scores(x) + b, lambda key: jnp.zeros(()), Ball(0.1))


@pytree
class Near(jaxrc.sets.Set):
    radius: float

    def support(self, z):
        return z @ FITTED + self.radius * jnp.linalg.norm(z)


@pytree
class Round(Near):
    def support(self, z):
        return self.radius * jnp.linalg.norm(z)


@pytree
class OneFunction(Solver):
    values: jax.Array

    def solve(self, signs, key):
        sums = signs.times(self.values[:, None])[..., 0]
        return Suprema(sums, -sums)


@dataclasses.dataclass
class Rule(FunctionClass):
    decide: object
    two_values = (0, 1)

    def bind(self, sample):
        return Problem(OneFunction(jnp.float32(self.decide(sample.table))), "unbiased")


def calibrated(s):
    return jax.pure_callback(np.abs, jax.typeof(s), s, vmap_method="sequential").clip(0, 1)


ASKED = {
    "an array in apply": compose(RAMP, shifted(lambda x: x @ FITTED)),
    "signs in apply": compose(RAMP, shifted(lambda x: x @ np.sign(FITTED).astype(int))),
    "an array in an inner jit": compose(RAMP, shifted(jax.jit(lambda x: x @ FITTED))),
    "floats in apply": compose(RAMP, shifted(lambda x: sum(map(jnp.multiply, x.T, FLOATS)))),
    "rounded floats in apply": compose(
        RAMP, shifted(lambda x: sum(0.1 * x[:, k % 6] for k in range(13)))
    ),
    "a frozen float": compose(
        RAMP,
        Parametric(lambda p, x: x @ p[0] + p[1], lambda _: [jnp.ones(6), 0.5], [Ball(), Frozen()]),
    ),
    "a set": compose(RAMP, Linear(weights=Near(0.01))),
    "a set on a model": compose(RAMP, Parametric(lambda w, x: x @ w, lambda _: X[0], Near(0.01))),
    "a loss": compose(lambda s: jnp.interp(s, np.sort(FITTED), np.linspace(0, 1, 6)), Finite()),
    "a callback": compose(calibrated, Finite()),
    "a kernel": jaxrc.contract(RAMP, Kernel(lambda a, b: (a @ FITTED) * (b @ FITTED))),
    "a member": compose(RAMP, jaxrc.union(Linear(), Linear(weights=Near(0.01)))),
    "a class": Rule(lambda x: x @ FITTED > 0),
    "a class on the host": Rule(lambda x: np.asarray(x)[:, 0] > 0),
}
FREE = {
    "radii": compose(losses.ramp(0.123456), jaxrc.union(*map(Linear, np.abs(FITTED)))),
    "a plain box": compose(RAMP, Linear(weights=Box(np.zeros(6), 1))),
    "formulas": compose(
        lambda s, y: jax.nn.sigmoid(-y * s / np.log(2)),
        Parametric(
            lambda w, x: jax.nn.gelu(x / 255 @ w[0]) @ w[1],
            lambda key: [jnp.ones((6, 2)), jnp.ones(2)],
            PerLeaf(Ball()),
        ),
    ),
    "the probit loss": compose(
        lambda s, y: jnp.minimum(-jax.scipy.special.log_ndtr(y * s), 1), Finite()
    ),
    "a set": compose(RAMP, Linear(weights=Round(0.123456))),
    "a kernel": jaxrc.contract(RAMP, Kernel(lambda a, b: (1 + a @ b / 6) ** 2)),
    "a class": Rule(lambda x: x[:, 0] > 0),
}


@pytest.mark.parametrize("cls", ASKED.values(), ids=ASKED)
def test_numbers_need_the_callers_word_however_they_are_stored(cls):
    with pytest.raises(InputError, match="chosen_without_sample=True"):
        certify(cls, X, Y, **OPTIONS)
    found = certify(cls, X, Y, **OPTIONS, chosen_without_sample=True)
    assert "chosen without this sample" in found.assumptions[-1]


@pytest.mark.parametrize("cls", FREE.values(), ids=FREE)
def test_radii_and_a_formulas_constants_are_free(cls):
    assert "chosen without" not in certify(cls, X, Y, **OPTIONS).assumptions[-1]


def test_a_margin_certificate_asks_about_a_kernel_too():
    model = jaxrc.fitted.KernelModel(ASKED["a kernel"].inner, np.ones(1), X[:1])
    with pytest.raises(InputError, match=r"array of shape .* in the kernel"):
        jaxrc.certify_margin(model, X, Y)
    assert jaxrc.certify_margin(model, X, Y, chosen_without_sample=True).vacuous


RAW = normal(200, 4) + 1
SCALED = {
    "columns": StandardScaler().fit_transform(RAW),
    "all values at once": (RAW - RAW.mean()) / RAW.std(),
    "sparse": MaxAbsScaler().fit_transform(scipy.sparse.csr_array(RAW)),
    "a stream": jaxrc.Stream(np.array_split(RAW - RAW.mean(0), 3), len(RAW)),
}


@pytest.mark.parametrize("x", SCALED.values(), ids=SCALED)
def test_rows_that_were_scaled_by_their_own_statistics_are_refused(x):
    with pytest.raises(InputError, match="x was scaled by statistics of these same rows"):
        certify(compose(RAMP, Linear()), x, RAW[:, 0] > 1, **OPTIONS, chosen_without_sample=True)


def test_so_are_such_labels_and_losses():
    cls = compose(losses.clip(0, 1) @ losses.absolute(), Linear())
    with pytest.raises(InputError, match="y was scaled"):
        certify(cls, RAW, SCALED["columns"][:, 0], **OPTIONS)
    table = RAW**2 / (RAW**2).max(0)
    with pytest.raises(InputError, match="clipped at 1"):
        jaxrc.certify_models(table, **OPTIONS, draws=64)
    assert jaxrc.certify_models(table, **OPTIONS, draws=64, chosen_without_sample=True).best >= 0


@pytest.mark.parametrize("balanced", [False, True])
def test_a_weighted_scaler_of_these_rows_is_seen_and_one_of_others_is_not(balanced):
    y, others = RAW[:, 0] > 1.5, normal(200, 4, seed=3) + 1
    weights = compute_sample_weight("balanced", y) if balanced else np.full(200, 2.0)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    model.fit(RAW, y, standardscaler__sample_weight=weights)
    with pytest.raises(InputError, match="these very rows"):
        jaxrc.certify_margin(model, RAW, y, chosen_without_sample=True)
    model[0].fit(others, sample_weight=weights)
    assert jaxrc.certify_margin(model, RAW, y, chosen_without_sample=True).risk_bound < 1


def test_an_svc_with_a_class_of_no_weight_is_refused():
    y = np.arange(200) % 3
    with pytest.raises(InputError, match="no weight on a class"):
        jaxrc.certify_margin(SVC().fit(RAW, y, sample_weight=1.0 * (y > 0)), RAW, y)
