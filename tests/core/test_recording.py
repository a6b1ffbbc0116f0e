"""A user's function is known by what it computes, and compiled code does not pile up."""

import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.backend import get_backend

import jaxrc
from jaxrc import Finite, Kernel, Linear, estimate
from jaxrc._core.compiling import KEPT
from jaxrc._core.recording import record
from tests.oracles import normal

X = normal(40, 5).astype(np.float32)


def with_slope(slope):
    step = jax.custom_jvp(lambda s: jnp.sign(s))
    step.defjvps(lambda tangent, value, s: slope * tangent)
    return step


VARIANTS = {
    "a literal": lambda c: lambda s: s * (1 + c * 1e-7),
    "an array in a nested jit": lambda c: jax.jit(functools.partial(jnp.dot, np.full(3, c))),
    "a branch": lambda c: lambda s: jax.lax.cond(s > 0, lambda: c * s, lambda: s),
    "a loop's length": lambda c: lambda s: jax.lax.fori_loop(0, c, lambda i, s: s * s, s),
    "the order of operands": lambda c: lambda s: jnp.subtract(*(s, 2 * s)[:: 3 - 2 * c]),
    "a derivative of its own": with_slope,
}


@pytest.mark.parametrize("make", VARIANTS.values(), ids=VARIANTS)
def test_fresh_copies_are_equal_and_any_change_shows(make):
    first, again, other = (record(make(c), np.float32(1)).code for c in (1, 1, 2))
    assert first == again != other


def test_callbacks_differ():
    codes = [
        record(lambda s, f=f: jax.pure_callback(f, s, s), np.float32(1)).code
        for f in (lambda s: s, lambda s: -s)
    ]
    assert codes[0] != codes[1]


def test_results_follow_what_a_function_reads_and_fresh_copies_compile_nothing(compiles):
    once, twice = (jax.jit(functools.partial(jnp.multiply, np.float32([c]))) for c in (1, 2))

    def values(scaled):
        composed = jaxrc.compose(lambda s: scaled(s).sum(), Finite())
        box = jaxrc.Parametric(
            lambda w, x: scaled(x) @ w,
            lambda key: jnp.ones(5),
            jaxrc.sets.Ball(),
            jaxrc.Ascent(2, 1),
        )
        classes = (composed, Kernel(lambda a, b: scaled(a) @ scaled(b)), box)
        found = [estimate(cls, X, key=0, draws=8) for cls in classes]
        draw = lambda key, n: scaled(jax.random.normal(key, (n, 5)))  # noqa: E731
        found.append(jaxrc.population(composed, draw, 40, key=0, samples=2))
        return np.array([each.value for each in found])

    before = values(once)
    compiles.clear()
    assert (values(once) == before).all()
    assert not compiles
    np.testing.assert_allclose(values(twice) / before, [2, 2, 2, 4], rtol=1e-3)


def test_programs_for_old_functions_are_freed():
    def live(gains):
        for gain in gains:
            cls = jaxrc.compose(lambda s, gain=float(gain): gain * s, Finite())
            assert estimate(cls, [[0, 1]], key=0).value == gain / 2
        gc.collect()
        return len(get_backend().live_executables())

    full = live(range(1, KEPT + 2))
    assert live(range(KEPT + 2, KEPT + 12)) <= full


def test_a_gradient_reaches_what_a_function_closes_over():
    def value(gain):
        return estimate(Kernel(lambda a, b: gain**2 * a @ b), X, key=0).value

    assert jax.grad(value)(3.0) == pytest.approx(estimate(Linear(), X, key=0).value, rel=1e-4)


def test_callbacks_to_objects_that_print_alike_are_told_apart(compiles):
    class Gain:
        def __repr__(self):
            return "Gain()"

        def apply(self, s):
            return s * self.factor

    def value(gain):
        def loss(s):
            return jax.pure_callback(gain.apply, jax.typeof(s), s, vmap_method="sequential")

        return jaxrc.estimate(jaxrc.compose(loss, jaxrc.Finite()), np.eye(2, dtype="f4"), key=0)

    small, large = Gain(), Gain()
    small.factor, large.factor = 1, 8
    assert [value(each).value for each in (small, large)] == [0.25, 2]
    compiles.clear()
    assert (value(small).value, compiles) == (0.25, [])
