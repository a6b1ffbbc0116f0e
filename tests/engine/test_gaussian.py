import math

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy import integrate, special, stats

import jaxrc
from jaxrc import Finite, InputError, Kernel, Linear, losses
from jaxrc._signs import GAUSSIAN, Plan
from jaxrc.classes.base import FunctionClass, Problem, Solver, Suprema, pytree
from tests.oracles import assert_covers

N, KEY = 48, np.array([0, 7], np.uint32)
LENGTH = math.sqrt(2) * math.exp(special.gammaln((N + 1) / 2) - special.gammaln(N / 2)) / N
LARGEST = integrate.quad(lambda t: t * stats.norm.pdf(t) * stats.norm.cdf(t) ** (N - 1), -9, 9)[0]
MEAN_SIZE = math.sqrt(2 / math.pi)


def gaussian(*given, call=jaxrc.estimate, key=0, **options):
    return call(*given, key=key, law="gaussian", **options)


def test_each_draw_is_gaussian_however_it_is_batched():
    plan, spell = Plan("hadamard", 500, 2, 4, law=GAUSSIAN), jax.jit(lambda signs: signs.spell())
    draws = np.asarray(spell(plan.signs(KEY, 0, 32)))
    assert stats.kstest(draws[-1].ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(draws[-1]) - np.eye(64)).max() < 0.2
    for first, blocks in [(5, 1), (6, 2)]:
        part = spell(plan.signs(KEY, first, blocks))
        np.testing.assert_array_equal(part, draws[:, 2 * first : 2 * (first + blocks)])


@pytest.mark.parametrize(
    ("cls", "truth", "signs"),
    [
        (Kernel("precomputed"), LENGTH, "iid"),
        (Linear(), LENGTH, "hadamard"),
        (Linear(norm=np.inf), MEAN_SIZE, "hadamard"),
        (Finite(), LARGEST, "hadamard"),
    ],
)
def test_closed_forms_and_coverage(cls, truth, signs):
    """On the identity, signs would give 1/√n, 1 and 1/n, with no spread at all."""
    found = [gaussian(cls, np.eye(N), key=key, signs=signs, draws=2048) for key in range(100)]
    assert sum(lo < truth < hi for lo, hi in (each.interval() for each in found)) >= 88
    error = np.std([each.value for each in found]) / 10
    assert np.mean([each.value for each in found]) == pytest.approx(truth, abs=4 * error)
    assert (found[0].kind, found[0].law) == ("unbiased", "gaussian")


def test_masks_storage_and_jit():
    dense, sparse = (
        gaussian(Finite(), x, draws=2048).value for x in (np.eye(N), scipy.sparse.eye_array(N))
    )
    assert sparse == pytest.approx(dense, rel=1e-5)
    padded, kept = np.eye(2 * N, N), np.arange(2 * N) < N
    assert_covers(jax.jit(lambda x: gaussian(Finite(), x, mask=kept, signs="iid"))(padded), LARGEST)


def test_small_samples_are_not_enumerated():
    found = gaussian(Linear(), [[1.0]])
    assert "gaussian draws" in repr(found)
    assert_covers(found, MEAN_SIZE)
    assert_covers(gaussian(Linear(), [[1.0]], call=jaxrc.bracket).upper, MEAN_SIZE)
    assert_covers(gaussian(Linear(), [[1.0]], call=jaxrc.quantile), stats.norm.ppf(0.975))
    assert jaxrc.suprema(Linear(), [[1.0]], [[-2.5]], law="gaussian") == pytest.approx([2.5])
    with pytest.raises(InputError, match="only signs can be enumerated"):
        gaussian(Linear(), [[1.0]], signs="exhaustive")
    with pytest.raises(InputError, match="law must be one of"):
        jaxrc.estimate(Linear(), [[1.0]], key=0, law="normal")


@pytree
class SignsAlone(Solver):
    """The cube, with a control and a closed form that are true for signs only."""

    def solve(self, signs, key):
        sizes = abs(signs.spell()).sum(-1)
        return Suprema(sizes, sizes, control=sizes - signs.rows)

    def bounds(self, factors, symmetrized=False):
        return {"rows": N}


@pytree
class Cube(FunctionClass):
    kind = "unbiased"

    def bind(self, sample):
        return Problem(SignsAlone(), self.kind)


@pytree
class CubeBound(Cube):
    kind = "upper"


def test_what_a_class_proved_for_signs_is_dropped_or_converted():
    x = np.eye(N)
    assert_covers(gaussian(Cube(), x), MEAN_SIZE)
    assert gaussian(Cube(), x, call=jaxrc.sweep, over="n", values=[N]).bounds == ({},)
    for cls in (CubeBound(), jaxrc.add(CubeBound(), Linear(0))):
        found = gaussian(cls, x)
        assert (found.value, found.kind) == (pytest.approx(math.sqrt(2 * math.log(2 * N))), "upper")


def test_contraction_and_symmetrising_hold_as_they_are():
    cls = jaxrc.contract(losses.absolute(), Finite())
    for each in (cls, jaxrc.symmetrize(cls)):
        found = gaussian(each, np.eye(N), np.zeros(N), signs="iid", draws=2048)
        assert found.kind == "upper"
        assert_covers(found, LARGEST + (each is not cls) / math.sqrt(N))


def test_a_checkpoint_knows_the_law(tmp_path):
    options = {"checkpoint": tmp_path / "run.json", "draws": 2048}
    found = gaussian(Finite(), np.eye(N), call=jaxrc.run, **options)
    assert found.value == pytest.approx(gaussian(Finite(), np.eye(N), draws=2048).value)
    with pytest.raises(InputError, match="different law"):
        jaxrc.run(Finite(), np.eye(N), key=0, **options)


def test_symmetrization_converts():
    found = gaussian(Linear(), lambda key, n: np.ones((n, 1)), 1, call=jaxrc.population)
    gap = jaxrc.symmetrization(found)  # one sign gives R = 1, where the conversion is tight
    assert gap.value == pytest.approx(2, abs=4 * gap.stderr)
