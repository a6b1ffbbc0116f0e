"""The accelerator's path against float64 on the CPU, on the same signs."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Kernel, Linear
from jaxrc._ascent import with_gradient
from jaxrc._core.device import Profile, using
from jaxrc._core.jaxprs import equations
from jaxrc._core.products import signs_times
from jaxrc._engine.bind import make_sample
from tests.oracles import normal

X = (normal(2001, 67) + 1).astype(np.float32)
ACCELERATOR = Profile.of(2**33)
each_case = pytest.mark.parametrize(
    ("cls", "signs"),
    [
        (Finite(), "hadamard"),
        (Linear(), "hadamard"),
        (Linear(norm=1), "iid"),
        (Kernel(), "hadamard"),
        (Kernel(), "iid"),
    ],
    ids=["finite", "l2", "l1", "rbf", "rbf-iid"],
)


def in_float64(cls, signs):
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        return jaxrc.estimate(cls, X.astype(np.float64), key=0, draws=4096, signs=signs).value


@pytest.mark.gpu
@each_case
def test_the_gpu_shows_no_tf32_bias(cls, signs):
    found = jaxrc.estimate(cls, X, key=0, draws=4096, signs=signs)
    assert found.value == pytest.approx(in_float64(cls, signs), rel=3e-6)


@each_case
def test_an_accelerators_batches_and_factors_give_the_same_result(cls, signs):
    expected = in_float64(cls, signs)
    with using(ACCELERATOR):
        found = jaxrc.estimate(cls, X, key=0, draws=4096, signs=signs)
    assert found.value == pytest.approx(expected, rel=3e-6)


@pytest.mark.parametrize("rows", [2001, 9001])
def test_rows_that_are_arranged_once_give_the_same_result(rows):
    x, mask = jnp.asarray(normal(rows, 130) + 5), np.arange(rows) % 7 > 0

    def value():
        return jaxrc.estimate(Finite(), x, key=0, draws=2**15, mask=mask).value

    with using(dataclasses.replace(ACCELERATOR, tile=2**16)):
        found = value()
    assert found == pytest.approx(value(), rel=2e-6)


def test_slices_lose_no_digit_of_a_product_or_its_gradient():
    signs, table = np.sign(normal(1024, 512)).astype("f4"), normal(512, 16, seed=1).astype("f4")
    one_each = np.roll(np.eye(1024, 512, dtype="f4"), 3, 0) * signs
    with using(ACCELERATOR):
        assert "bf16" in str(jax.make_jaxpr(signs_times)(signs, table))
        np.testing.assert_array_equal(signs_times(one_each, table), one_each @ table)
        slope = jax.grad(lambda table: jnp.sum(signs_times(signs, table) ** 2) / 2)(table)
    np.testing.assert_allclose(slope, signs.T @ (signs @ np.float64(table)), atol=5e-3)


def test_only_the_gradients_of_a_search_are_rough():
    model = jaxrc.MLP((4, 4)).model(make_sample(jaxrc.MLP(4), X[:40], None)[0]).model

    def precisions(rough):
        def both(signs):
            return with_gradient(model, model.anchor, 0, signs, 40, rough)

        with using(ACCELERATOR), jax.default_matmul_precision("highest"):
            program = jax.make_jaxpr(jax.vmap(both))(jnp.ones((2, 1, 40)))
        products = (e for e in equations(program) if e.primitive.name == "dot_general")
        return ["HIGHEST" not in str(each.params["precision"]) for each in products]

    assert not any(precisions(False))
    assert precisions(True) == sorted(precisions(True))  # the value comes first
    assert set(precisions(True)) == {False, True}
