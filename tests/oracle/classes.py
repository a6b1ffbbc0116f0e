"""Generates classes, each together with its reference.

To add one, write a function like those below and list it in LEAVES or TRANSFORMS.
"""

import dataclasses
import decimal
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from scipy import special

import jaxrc
from jaxrc import losses, sets
from tests.oracle import reference as ref
from tests.oracles import BestStump

QUICK = jaxrc.Ascent(8, 2)
SIZES = (1.0, 0.5, 3.0, 1.0625, 2.0**-10, 2.0**12)  # float32 holds them, so `jit` changes nothing


class Picker:
    """Seeded choices. The settings whose numbers are in `changed` come out differently."""

    def __init__(self, seed, columns, changed=()):
        self.rng, self.columns = np.random.default_rng(seed), columns
        self.changed, self.settings = list(changed), 0

    def __call__(self, *options):
        return options[self.rng.integers(len(options))]

    def setting(self, *options):
        """A choice that no later one depends on."""
        index = self.rng.integers(len(options)) + self.changed.count(self.settings)
        self.settings += 1
        return options[index % len(options)]

    def twins(self, make):
        """Two results of `make()` that differ in one setting at most."""
        share, state, start = self.rng.random(), self.rng.bit_generator.state, self.settings
        first = make()
        self.rng.bit_generator.state = state
        self.changed.append(self.settings + int(share * (self.settings - start + 1)))
        return first, make()


@dataclasses.dataclass(frozen=True)
class Recipe:
    """`build()` gives the class, and `reference(x, y, eps)` its functions on float64 data.

    `eps` is that of the precision in which the data reaches jaxrc. `labels` are what its losses ask
    for, and `traits` what it can be used for: "table" and "ellipsoid" for `localize`, "sources" for
    streams and sparse tables, "search" for ascent under a loss, and "two values".
    """

    text: str
    build: Callable
    reference: Callable
    traits: frozenset = frozenset()
    labels: frozenset = frozenset()


def _traits(**holds):
    return frozenset(name.replace("_", " ") for name, held in holds.items() if held)


class Weights(NamedTuple):
    text: str
    set: sets.Set
    furthest: Callable


def weights(pick, outputs, form=None):
    form = form or pick("ball", "box", "box", "box", "simplex", "spectral", "rows")
    if form == "box":
        lo = pick.setting(0.0, 10.0, -1.0, -0.5, 2.0**18, 2.0**18 + 1)
        hi = lo + pick.setting(1.0, 2.0) * pick(1, 1 + np.arange(pick.columns))
        return Weights(f"Box({lo}, {np.array(hi).tolist()})", sets.Box(lo, hi), ref.box(lo, hi))
    radius = pick.setting(*SIZES) if pick(True, False) else 1.0
    if form == "simplex":
        return Weights(f"Simplex({radius})", sets.Simplex(radius), ref.simplex(radius))
    if form == "spectral":
        return Weights(f"SpectralBall({radius})", sets.SpectralBall(radius), ref.spectral(radius))
    p = 2 if form == "euclidean" else pick.setting(2, 1, np.inf, 1.5, 3)
    if form == "rows":
        axis = pick.setting(-1, 0) if outputs > 1 else -1
        furthest = ref.ball(radius, p, 2 if axis else 1)
        return Weights(f"RowBall({radius}, {p}, {axis})", sets.RowBall(radius, p, axis), furthest)
    return Weights(f"Ball({radius}, {p})", sets.Ball(radius, p), ref.ball(radius, p))


def finite(pick, outputs):
    traits = _traits(table=True, sources=True)
    return Recipe("Finite()", jaxrc.Finite, lambda x, y, eps: ref.finite(x), traits)


def linear(pick, outputs, form=None):
    w = weights(pick, outputs, form)
    intercept = pick.setting(*SIZES) if not form and pick(True, False, False) else 0.0

    def reference(x, y, eps):
        found = ref.linear(x, w.furthest, outputs)
        if form == "euclidean":
            factor = lambda: w.set.radius * ref.gram_factor(x, np.dot)  # noqa: E731
            return dataclasses.replace(found, factor=factor)
        return ref.add(found, ref.constants(len(x), intercept, outputs)) if intercept else found

    return Recipe(
        f"Linear(weights={w.text}, intercept={intercept}, outputs={outputs})",
        lambda: jaxrc.Linear(weights=w.set, intercept=intercept, outputs=outputs),
        reference,
        _traits(sources=True, search=True, ellipsoid=form == "euclidean"),
    )


def euclidean(pick, outputs):
    return linear(pick, outputs, "euclidean")


def mixture(pick, outputs):
    return linear(pick, outputs, "simplex")


def kernel(pick, outputs):
    name, radius = pick("rbf", "laplacian", "poly", "linear", "own"), pick.setting(*SIZES)
    gamma, degree = pick.setting(0.5, 0.53125, 2.0**-8, 4.0), pick(2, 3)
    rate, digits = decimal.Decimal(gamma), decimal.Context(60, traps=[])
    formula = {
        "rbf": lambda a, b: (-rate * (a - b) @ (a - b)).exp(digits),
        "laplacian": lambda a, b: (-rate * abs(a - b).sum()).exp(digits),
        "poly": lambda a, b: (rate * a @ b + 1) ** degree,
        "linear": np.dot,
        "own": lambda a, b: 1 / (1 + rate * (a - b) @ (a - b)),
    }[name]

    def build():
        if name == "own":
            return jaxrc.Kernel(lambda a, b: 1 / (1 + gamma * jnp.sum((a - b) ** 2)), radius)
        return jaxrc.Kernel(name, radius, None if name == "linear" else gamma, degree)

    return Recipe(
        f"Kernel({name}, {radius}, {gamma}, {degree})",
        build,
        lambda x, y, eps: ref.kernel_ball(radius * ref.gram_factor(x, formula)),
        _traits(search=True, ellipsoid=True),
    )


def stumps(pick, outputs):
    traits = _traits(two_values=True)
    return Recipe("Stumps()", jaxrc.Stumps, lambda x, y, eps: ref.stumps(x), traits)


def learner(pick, outputs):
    build = lambda: jaxrc.Learner(BestStump(), classifier=True, jobs=1)  # noqa: E731
    return dataclasses.replace(stumps(pick, outputs), text="Learner(BestStump())", build=build)


def _shape(pick, outputs):
    return (pick.columns,) if outputs == 1 else (outputs, pick.columns)


def _product_error(x, furthest, outputs, eps):
    """What rounding can do to ⟨w, x⟩, whose terms may cancel."""
    ones = np.ones((1, outputs, x.shape[1]))
    largest = max(np.abs(furthest(z)).max() for z in (ones, -ones)) * x.shape[1]
    return ref.ROUNDINGS * eps * largest * np.abs(x).sum(1, keepdims=True)


def tangent(pick, outputs):
    w, gain = weights(pick, outputs), pick.setting(*SIZES[:4])
    shape, own = _shape(pick, outputs), pick(True, False)
    at = np.float32([0.5, -1.0, 0.25, 2.0, 0.75, -0.5][: np.prod(shape)]).reshape(shape)
    furthest = w.furthest if own else ref.ball(np.linalg.norm(np.float64(at)), 2)

    def reference(x, y, eps):
        found = ref.linear(x, furthest, outputs, 2 * gain * x @ at.reshape(outputs, -1).T)
        slopes = 2 * gain * np.abs(x) @ np.abs(at).reshape(outputs, -1).T
        return ref.rounded(found, slopes * _product_error(x, furthest, outputs, eps))

    return Recipe(
        f"Tangent({gain} (x @ w.T)², {at.tolist()}, {w.text if own else None})",
        lambda: jaxrc.Tangent(lambda w, x: gain * (x @ w.T) ** 2, at, w.set if own else None),
        reference,
        _traits(search=True),
    )


ACTIVATIONS = {
    "relu": (jax.nn.relu, lambda s: np.maximum(s, 0)),
    "tanh": (jnp.tanh, np.tanh),
    "identity": (jnp.positive, None),
}


def _or_its_bound(pick, text, build, reference):
    if pick(True, False):
        return Recipe(f"{text}.upper()", lambda: build().upper(), reference)
    return Recipe(text, build, reference, _traits(search=True))


def parametric(pick, outputs):
    w, gain, name = weights(pick, outputs), pick.setting(*SIZES[:4]), pick(*ACTIVATIONS)
    (activation, formula), shape = ACTIVATIONS[name], _shape(pick, outputs)

    def build():
        apply = lambda w, x: activation(gain * x @ w.T)  # noqa: E731
        return jaxrc.Parametric(apply, lambda key: jnp.zeros(shape), w.set, QUICK)

    def reference(x, y, eps):
        found = ref.linear(x, w.furthest, outputs, gain)
        found = ref.rounded(found, gain * _product_error(x, w.furthest, outputs, eps))
        return ref.mapped(found, formula, eps) if formula else found

    return _or_its_bound(pick, f"Parametric({name}({gain} x @ w.T), {w.text})", build, reference)


def mlp(pick, outputs):
    """Its functions are mixtures of single units, up to their sign."""
    hidden, norm = pick((1, "frobenius"), (1, "spectral"), (3, "row_l1"))
    name, radius = pick("relu", "tanh"), pick.setting(*SIZES[:4])
    bias = pick.setting(0.5, 1.0) * pick(0, 1)

    def reference(x, y, eps):
        sums = ref.linear(x, ref.ball(radius, 1 if norm == "row_l1" else 2))
        shifts = ref.constants(len(x), bias)
        unit = ref.mapped(ref.add(sums, shifts), lambda s: radius * ACTIVATIONS[name][1](s), eps)
        return ref.add(ref.mixtures(ref.symmetrize(unit)), shifts)

    def build():
        return jaxrc.MLP(hidden, radius, norm, name, bias, ascent=QUICK)

    return _or_its_bound(pick, f"MLP({hidden}, {radius}, {norm}, {name}, {bias})", build, reference)


class Scaling:
    """A callback that only its state tells from another."""

    def __init__(self, gain):
        self.gain = gain

    def __repr__(self):
        return "Scaling"

    def __call__(self, s):
        return self.gain * np.asarray(s)

    def loss(self, s):
        return jax.pure_callback(self, jax.typeof(s), s, vmap_method="expand_dims")


def _margin(formula):
    return lambda s, y, c: formula(np.where(y > 0, s, -s), c)


# For each loss: its maker and its formula, given a constant c; and the labels that it needs.
LOSSES = {
    "squared": (lambda c: losses.squared(), lambda s, y, c: (s - y) ** 2, None),
    "absolute": (lambda c: losses.absolute(), lambda s, y, c: abs(s - y), None),
    "huber": (
        losses.huber,
        lambda s, y, c: np.where(abs(s - y) < c, (s - y) ** 2 / 2, c * (abs(s - y) - c / 2)),
        None,
    ),
    "clip": (lambda c: losses.clip(-1.0, c), lambda s, y, c: np.clip(s, -1, c), None),
    "scale": (lambda c: losses.scale(-c), lambda s, y, c: -c * s, None),
    "own tanh": (lambda c: lambda s: jnp.tanh(c * s), lambda s, y, c: np.tanh(c * s), None),
    "own link": (lambda c: lambda s: ndtr(c * s), lambda s, y, c: special.ndtr(c * s), None),
    "own shift": (lambda c: lambda s: s + 2**12 * c, lambda s, y, c: s + 2**12 * c, None),
    "margin": (lambda c: losses.margin(), _margin(lambda m, c: m), "sign"),
    "hinge": (lambda c: losses.hinge(), _margin(lambda m, c: np.maximum(1 - m, 0)), "sign"),
    "logistic": (lambda c: losses.logistic(), _margin(lambda m, c: np.logaddexp(0, -m)), "sign"),
    "exponential": (lambda c: losses.exponential(), _margin(lambda m, c: np.exp(-m)), "sign"),
    "ramp": (losses.ramp, _margin(lambda m, c: np.clip(1 - m / c, 0, 1)), "sign"),
    "zero_one": (lambda c: losses.zero_one(), _margin(lambda m, c: 1.0 * (m <= 0)), "sign"),
    "callback": (lambda c: Scaling(c).loss, lambda s, y, c: c * s, None),
}
VECTOR_LOSSES = {
    "softmax_cross_entropy": lambda m: np.logaddexp(0, -m),
    "multiclass_margin": lambda m: m,
}


def _under_loss(pick, depth, outputs, transform):
    vector = outputs == 1 and pick(*[False] * 7, True)
    inner = generate(pick, depth, 2 if vector else outputs)
    exact = inner.traits & {"table", "two values"}
    composing = transform is jaxrc.compose and bool(exact or "search" in inner.traits)
    transform = jaxrc.compose if composing else jaxrc.contract
    if vector:
        name, c, labels = pick(*VECTOR_LOSSES), "", "class"
        make = lambda c: getattr(losses, name)()  # noqa: E731
    else:
        # Whether a second margin loss takes the margin again depends on what lies between the two.
        names = [name for name, row in LOSSES.items() if not (row[2] and inner.labels)]
        unfit = ["callback"] * (not (composing and exact)) + ["zero_one"] * (not composing)
        name, c = pick(*(name for name in names if name not in unfit)), pick.setting(*SIZES)
        make, formula, labels = LOSSES[name]

    def build():
        settings = [QUICK] * (composing and not exact)
        return transform(make(c), inner.build(), *settings)

    def reference(x, y, eps):
        found = inner.reference(x, y, eps)
        if vector:
            return ref.mapped(ref.margins(found, y, eps), VECTOR_LOSSES[name], eps)
        return ref.mapped(found, lambda s: formula(s, y[:, None], c), eps, (0.0, y[:, None]))

    traits = inner.traits & ({"table", "search"} if composing else {"sources", "search"})
    text = f"{transform.__name__}({name}({c}), {inner.text})"
    return Recipe(text, build, reference, traits, inner.labels | {labels} - {None})


def compose(pick, depth, outputs):
    return _under_loss(pick, depth, outputs, jaxrc.compose)


def contract(pick, depth, outputs):
    return _under_loss(pick, depth, outputs, jaxrc.contract)


def symmetrize(pick, depth, outputs):
    inner = generate(pick, depth, outputs)
    return Recipe(
        f"symmetrize({inner.text})",
        lambda: jaxrc.symmetrize(inner.build()),
        lambda *data: ref.symmetrize(inner.reference(*data)),
        inner.traits - {"ellipsoid"},
        inner.labels,
    )


def _combined(pick, depth, outputs, name, kept):
    if pick(True, True, False):  # as in a choice among models, which are often much alike
        a, b = pick.twins(lambda: generate(pick, depth, outputs))
    else:
        a, b = (generate(pick, each, outputs) for each in (depth, pick(0, 0, depth)))

    def reference(x, y, eps):
        parts = [each.reference(x, y, eps) for each in (a, b)]
        found = getattr(ref, name)(*parts)
        if name == "add":
            return found
        # Members are compared with their offsets, and so in the precision of the data.
        return dataclasses.replace(found, exact=ref.rounded(found, eps * found.size).exact)

    return Recipe(
        f"{name}({a.text}, {b.text})",
        lambda: getattr(jaxrc, name)(a.build(), b.build()),
        reference,
        a.traits & b.traits & kept,
        a.labels | b.labels,
    )


def union(pick, depth, outputs):
    return _combined(pick, depth, outputs, "union", {"table", "sources", "search", "two values"})


def add(pick, depth, outputs):
    return _combined(pick, depth, outputs, "add", {"sources", "search"})


def localize(pick, depth, outputs):
    inner = generate(pick, depth, outputs)
    if outputs > 1:
        return inner
    if not inner.traits & {"table", "ellipsoid"}:
        inner = pick(euclidean, kernel)(pick, outputs)
    level = pick.setting(4.0, 1.0, 2.0**20, 2.0**-6 if "ellipsoid" in inner.traits else 16.0)
    return Recipe(
        f"localize({inner.text}, {level})",
        lambda: jaxrc.localize(inner.build(), level),
        lambda x, y, eps: ref.localize(inner.reference(x, y, eps), level, eps),
        inner.traits & {"table"},
        inner.labels,
    )


# How often each is picked. Searches take the longest to compile.
LEAVES = {finite: 5, linear: 8, mixture: 5, euclidean: 1, kernel: 2, stumps: 2, learner: 1}
LEAVES |= {tangent: 1, parametric: 1, mlp: 1}
WITH_OUTPUTS = (linear, mixture, tangent, parametric)
TRANSFORMS = {symmetrize: 3, union: 5, add: 1, localize: 2, compose: 3, contract: 2}


def generate(pick, depth, outputs):
    """A class with so many transforms around its deepest part."""
    makers = [
        maker for maker, count in (TRANSFORMS if depth else LEAVES).items() for _ in range(count)
    ]
    if depth:
        return pick(*makers)(pick, depth - 1, outputs)
    return pick(*(each for each in makers if outputs == 1 or each in WITH_OUTPUTS))(pick, outputs)
