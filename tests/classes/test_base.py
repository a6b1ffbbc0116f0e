import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Linear, bracket, compose, contract, losses, symmetrize
from jaxrc.classes.base import FunctionClass, NoProofError, Problem, Solver, Suprema, pytree, static
from tests.oracles import normal

X = normal(6, 2)


@pytree
class FirstColumn(Solver):
    column: jnp.ndarray

    def solve(self, signs, key):
        sums = signs.times(self.column)[..., 0]
        return Suprema(abs(sums), abs(sums))


@pytree
class Stated(FunctionClass):
    kind: tuple = static()

    def bind(self, sample):
        table, unit = sample.scaled()
        return Problem(FirstColumn(table[:, :1]), *self.kind, unit=unit)


def test_a_class_has_to_state_its_kind():
    with pytest.raises(TypeError, match="kind"):
        jaxrc.estimate(Stated(()), X, key=0)
    with pytest.raises(ValueError, match="kind must be one of"):
        jaxrc.estimate(Stated((1.0,)), X, key=0)
    with pytest.raises(ValueError, match='"lower" estimate cannot back'):
        jaxrc.certify(Stated(("lower",)), X, key=0, loss_range=(-9, 9))
    assert bracket(Stated(("lower",)), X, key=0).upper.value == np.inf


def test_the_engine_scales_for_it_and_claims_no_range():
    cls, truth = Stated(("unbiased",)), jaxrc.estimate(Linear(), X[:, :1], key=0).value
    assert jaxrc.estimate(cls, X * 1e200, key=0).value == pytest.approx(1e200 * truth)
    with pytest.raises(NoProofError, match="states no range"):
        jaxrc.certify(cls, X, key=0, loss_range=(-9, 9))


def test_the_lack_of_a_proof_never_hides_a_bad_input():
    assert "jump" in bracket(contract(jnp.sign, Finite()), X, key=0).upper.notes[0]
    wrong = jaxrc.Loss(lambda s: 3 * s, lipschitz=1.0)
    with pytest.raises(ValueError, match="constant 1 is wrong"):
        bracket(contract(wrong, Finite()), X, key=0)
    with pytest.raises(ValueError, match="outside the declared"):
        bracket(contract(jnp.tanh, Finite(), score_range=(0, 0.1)), X, key=0)


@pytest.mark.parametrize("transform", [compose, contract])
def test_nesting_is_limited(transform):
    cls = Finite()
    for _ in range(8):
        cls = symmetrize(transform(losses.scale(1.0), cls))
    truth = jaxrc.estimate(symmetrize(Finite()), X, key=0).value
    assert jaxrc.estimate(cls.lower(), X, key=0).value == pytest.approx(truth)
    with pytest.raises(ValueError, match="nested 16 deep"):
        transform(losses.scale(1.0), cls)
