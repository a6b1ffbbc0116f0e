"""A first call compiles little, and with settings that JAX takes."""

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc._core.compiling import compiled
from tests.oracles import normal

pytestmark = pytest.mark.as_shipped


def test_the_compilers_settings_hold_alone_and_stay_out_of_larger_programs():
    square, x = compiled(lambda v: v * v), np.float32(3)
    assert square(x) == 9
    assert jax.grad(lambda v: v * square(x) + square(v))(x) == 15
    assert jax.jit(lambda v: square(x) + square(v))(x) == 18


@pytest.mark.parametrize(("cls", "draws"), [(jaxrc.Finite(), None), (jaxrc.MLP(), 16)])
def test_a_first_call_compiles_one_program(cls, draws, compiles):
    jaxrc.estimate(cls, normal(33, 19), key=0, draws=draws)
    assert len(compiles) == 1


@pytest.mark.cpu_profile
def test_an_unoptimised_program_does_not_serve_an_optimised_call(compiles):
    cube = compiled(lambda v: v**3)
    for unoptimised in (True, False, False):
        jax.config.update("jax_disable_most_optimizations", unoptimised)
        assert cube(np.float32(2)) == 8
    assert len(compiles) == 2
