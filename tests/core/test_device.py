"""The accelerator's path against float64 on the CPU, on the same signs."""

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Kernel, Linear
from jaxrc._core.device import Profile, using
from tests.oracles import normal

X = (normal(2001, 67) + 1).astype(np.float32)
each_case = pytest.mark.parametrize(
    ("cls", "signs"),
    [
        (Finite(), "hadamard"),
        (Linear(), "hadamard"),
        (Linear(norm=1), "iid"),
        (Kernel(), "hadamard"),
    ],
    ids=["finite", "l2", "l1", "rbf"],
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
    with using(Profile.of(2**33)):
        found = jaxrc.estimate(cls, X, key=0, draws=4096, signs=signs)
    assert found.value == pytest.approx(expected, rel=3e-6)
