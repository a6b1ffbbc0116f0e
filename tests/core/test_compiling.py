"""A first call compiles little, and with settings that JAX takes."""

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc._core.compiling import compiled
from tests.oracles import normal


def test_the_compilers_settings_hold_alone_and_stay_out_of_larger_programs():
    square, x = compiled(lambda v: v * v), np.float32(3)
    assert square(x) == 9
    assert jax.grad(lambda v: v * square(x) + square(v))(x) == 15
    assert jax.jit(lambda v: square(x) + square(v))(x) == 18


@pytest.mark.parametrize(("cls", "draws"), [(jaxrc.Finite(), None), (jaxrc.MLP(), 4)])
def test_a_first_call_compiles_one_program(cls, draws, compiles):
    jaxrc.estimate(cls, normal(33, 19), key=0, draws=draws)
    assert len(compiles) == 1
