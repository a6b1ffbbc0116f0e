"""Every class, under every transform, through the studies and certificates.

A class joins with a line in CLASSES: the class, its `x`, and the values of its functions on the
sample, one to a column. For an infinite class those are a fine grid of its members. A line in
ANSWERS says what it must give. The oracle covers other data, masks, checkpoints and devices.
"""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Kernel, Linear, compose, contract, estimate, losses, symmetrize
from jaxrc.sets import Ball, Box
from tests.oracles import ROOT, BestStump, all_signs, normal, stump_table

N = 5
X, Y = np.float32(normal(N, 2) + 0.3), np.float32([1, -1, 1, 1, -1])
KEPT = np.arange(N) != 1
ANGLES, RADII = np.meshgrid(np.linspace(0, 2 * np.pi, 720), np.linspace(0, 1, 101))
DISC = np.reshape([RADII * np.cos(ANGLES), RADII * np.sin(ANGLES)], (2, -1))
SQUARE = np.reshape(np.meshgrid(*[np.linspace(-0.5, 1, 201)] * 2), (2, -1))
WIDE = np.hstack([X, 9 + X])
POINT = np.float32([0.6, -0.8])
QUICK = jaxrc.Ascent(40, 16)
GRID = 0.02  # what a grid, or a search, may fall short by


def from_the_manual(name):
    text, names = (ROOT / "docs" / "extending.md").read_text("utf-8"), {"__name__": __name__}
    for snippet in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(snippet.rpartition("\n\n\n")[0], names)  # the definitions, without their use
    return names[name]


def relu_units(x):
    return np.hstack([np.maximum(x @ DISC, 0), -np.maximum(x @ DISC, 0)])


def black_box(apply):
    return jaxrc.Parametric(apply, lambda key: jnp.zeros(2), Ball(), QUICK)


CLASSES = {
    "finite": (Finite(), X, X),
    "box": (Linear(weights=Box(-0.5, 1)), X, X @ SQUARE),
    "kernel": (Kernel("precomputed"), X @ X.T, X @ DISC),
    "thresholds": (from_the_manual("Thresholds")(), X, X[:, :1] <= X[:, 0]),
    "stumps": (jaxrc.Stumps(), X, stump_table(X)),
    "learner": (jaxrc.Learner(BestStump(), classifier=True), X, stump_table(X)),
    "union": (jaxrc.union(jaxrc.Stumps(), Finite()), X, np.hstack([stump_table(X), X])),
    "add": (jaxrc.add(Linear(), Linear()), X, 2 * X @ DISC),
    "local": (jaxrc.localize(Finite(), 2.0), WIDE, WIDE[:, :2]),
    "mlp": (jaxrc.MLP(1, ascent=QUICK), X, relu_units(X)),
    "tangent": (
        jaxrc.Tangent(lambda w, x: jnp.sin(x @ w), POINT),
        X,
        np.cos(X @ POINT)[:, None] * X @ DISC,
    ),
    "black box": (black_box(lambda w, x: jnp.sin(x @ w) + 0.2), X, np.sin(X @ DISC) + 0.2),
}

# The kind of its estimate, alone, under compose and under contract; whether it has a radius to
# sweep; and the refusal of a certificate, without a loss and with one.
SCORES, UNPROVED, LOCAL = "needs a bounded loss", "cannot back a cert", "fixed before the sample"
ANSWERS = {
    "finite": ("unbiased", "unbiased", "upper", False, None, None),
    "box": ("unbiased", "lower", "upper", False, SCORES, None),
    "kernel": ("unbiased", "lower", "upper", True, SCORES, None),
    "thresholds": ("unbiased", "unbiased", "upper", False, None, None),
    "stumps": ("unbiased", "unbiased", "upper", False, SCORES, None),
    "learner": ("lower", "lower", "heuristic", False, SCORES, UNPROVED),
    "union": ("unbiased", "unbiased", "upper", False, SCORES, None),
    "add": ("unbiased", "lower", "upper", True, SCORES, None),
    "local": ("unbiased", "unbiased", "upper", False, LOCAL, LOCAL),
    "mlp": ("lower", "lower", "upper", True, SCORES, None),
    "tangent": ("unbiased", "lower", "upper", True, SCORES, None),
    "black box": ("lower", "lower", "upper", True, SCORES, None),
}
LOSS = losses.ramp(2.0)


def ramp(values):
    return np.clip(1 - Y[:, None] * values / 2, 0, 1)


def both_signs(values):
    return np.hstack([values, -values])


TRANSFORMS = {
    "itself": (lambda cls: cls, lambda values: values),
    "symmetrize": (symmetrize, both_signs),
    "compose": (lambda cls: compose(LOSS, cls), ramp),
    "contract": (lambda cls: contract(LOSS, cls), ramp),
}


class Case:
    def __init__(self, name, transform):
        (self.inner, self.x, values), (wrap, change) = CLASSES[name], TRANSFORMS[transform]
        self.cls, self.values = wrap(self.inner), change(np.asarray(values, float))
        self.suprema = (all_signs(N) @ self.values).max(1) / N
        alone, composed, contracted, self.has_radius, plain, with_loss = ANSWERS[name]
        self.kind = {"compose": composed, "contract": contracted}.get(transform, alone)
        self.refusal = with_loss if transform in ("compose", "contract") else plain
        self.proved = with_loss != UNPROVED

    @functools.cached_property
    def found(self):
        return estimate(self.cls, self.x, Y, key=0)

    def check(self, found, truth):
        """That `found` stands to `truth` as its kind says."""
        value, room = float(found.value), GRID * abs(truth)
        least = {"unbiased": truth - 1e-5, "upper": truth - 1e-5}.get(found.kind, truth - room)
        assert (
            least <= value <= (truth + room if found.kind in ("unbiased", "lower") else 4 * truth)
        )


@pytest.fixture(
    scope="module", params=list(itertools.product(CLASSES, TRANSFORMS)), ids=" under ".join
)
def case(request):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield Case(*request.param)


def test_estimate_and_a_sweep_over_rows(case):
    assert case.found.kind == case.kind
    case.check(case.found, case.suprema.mean())
    (point,) = jaxrc.sweep(case.cls, case.x, Y, over="n", values=[N], key=0).estimates
    assert (point.value, point.kind) == (case.found.value, case.found.kind)


def test_a_sweep_over_the_radius_or_its_refusal(case):
    options = {"over": "radius", "values": [0, 1], "key": 0}
    if case.has_radius:
        found = jaxrc.sweep(case.cls, case.x, Y, **options).estimates
        assert found[0].value < 0.9 * found[1].value
        assert found[1].value == pytest.approx(case.found.value, rel=1e-5)
    else:
        with pytest.raises(jaxrc.InputError, match="has no radius to sweep"):
            jaxrc.sweep(case.cls, case.x, Y, **options)


def test_bracket(case):
    found, truth = jaxrc.bracket(case.cls, case.x, Y, key=0), case.suprema.mean()
    assert found.lower.kind in ("unbiased", "lower")
    case.check(found.lower, truth)
    assert found.upper.kind in ("unbiased", "upper")
    case.check(found.upper, truth)
    assert case.proved or "half the range" in found.upper.notes[-1]


def test_quantile(case):
    found = jaxrc.quantile(case.cls, case.x, Y, key=0, level=0.7)
    if case.kind in ("unbiased", "lower"):
        assert found.kind == case.kind
        room = 2 * GRID * np.abs(case.suprema).max()
        np.testing.assert_allclose(np.sort(found.suprema), np.sort(case.suprema), atol=room)
    else:
        assert found.kind == "heuristic"


def spoilt(x):
    return np.where(KEPT[:, None], x, np.nan)


def test_bad_values_are_refused(case):
    with pytest.raises(jaxrc.InputError, match="NaN"):
        jaxrc.bracket(case.cls, spoilt(case.x), Y, key=0)


@pytest.mark.parametrize(
    ("name", "transform"),
    [*((name, "itself") for name in CLASSES), ("box", "compose"), ("stumps", "contract")],
)
def test_under_jit_bad_values_give_nan_unless_they_are_masked(name, transform):
    call = jax.jit(lambda cls, x, y, mask: estimate(cls, x, y, key=0, mask=mask))
    case = Case(name, transform)
    truth = (all_signs(N - 1) @ case.values[KEPT]).max(1).mean() / (N - 1)
    case.check(call(case.cls, spoilt(case.x), Y, KEPT), truth)
    assert np.isnan(call(case.cls, spoilt(case.x), Y, np.ones(N, bool)).value)


def test_certify_or_its_refusal(case):
    options = {"key": 0, "loss_range": (-9, 9), "inequality": "bousquet"}
    options["chosen_without_sample"] = True
    if case.refusal:
        with pytest.raises(jaxrc.InputError, match=case.refusal):
            jaxrc.certify(case.cls, case.x, Y, **options)
    else:
        found = jaxrc.certify(case.cls, case.x, Y, **options)
        assert case.suprema.mean() <= found.complexity < 4 * case.suprema.mean()


def test_a_loss_of_two_values_is_exact_at_any_size_and_under_symmetrize():
    cls, x, y = CLASSES["thresholds"][0], normal(200, 1), normal(200, seed=1)
    table = np.square((x <= x.T) - y[:, None]) + 1e3
    loss = losses.squared().then(lambda s: s + 1e3)
    for wrap in (lambda cls: cls, symmetrize):
        options = {"key": 0, "signs": "iid", "draws": 256}
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            found = estimate(wrap(compose(loss, cls)), x, y, **options)
            assert found.kind == "unbiased"
            assert found.value == pytest.approx(
                estimate(wrap(Finite()), table, **options).value, 1e-5
            )
