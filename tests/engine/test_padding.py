"""Rows are padded to a grid, which saves compiling and changes nothing else."""

import dataclasses
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Kernel, Linear, Stumps, add, compose, contract, losses, symmetrize, union
from jaxrc._data.padding import grid_rows
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job
from jaxrc.sets import Ball, Box
from tests.oracles import BestStump, normal

X, Y = np.float32(normal(48, 3) + 0.3), np.sign(normal(48, seed=1))
POINT, RAMP = np.float32([0.6, -0.8, 0.1]), losses.ramp(2.0)


def bent(w, x):
    return jnp.sin(x @ w) / x[:, 0] ** 2  # not finite on a row of zeros


BLACK_BOX = jaxrc.Parametric(bent, lambda key: POINT, Ball(), jaxrc.Ascent(8, 2))
CLASSES = {
    "tables": union(symmetrize(compose(RAMP, Finite())), jaxrc.localize(Finite(), 9.0)),
    "linear": contract(RAMP, add(Linear(intercept=0.5), Linear(weights=Box(-0.5, 1)))),
    "kernels": add(Kernel(), Kernel("poly"), jaxrc.localize(Kernel(), 0.1)),
    "gram": Kernel("precomputed"),
    "two values": union(compose(RAMP, Stumps()), jaxrc.Learner(BestStump(), classifier=True)),
    "stumps": Stumps(),
    "upper": symmetrize(union(jaxrc.MLP(2, bias=0.5, norm="row_l1").upper(), Linear())),
    "tangent": jaxrc.Tangent(bent, POINT),
    "black box": BLACK_BOX,
}


def outcome(cls, rows, **options):
    x = X[:rows] @ X[:rows].T if cls is CLASSES["gram"] else X[:rows]
    binding = bind(cls, x, Y[:rows], key=0, **options)
    found = Job.of(binding, 32, "iid").run()
    ends = () if found.kind == "lower" else np.ravel(binding.score_range()[:2])
    leap = float(binding.problem.solver.leap(None) * binding.unit)
    numbers = [found.value, found.stderr, leap, *binding.closed_forms().values(), *ends]
    witness = [] if cls is CLASSES["two values"] else cls.witness(binding.sample)
    numbers += [value for part in witness if not isinstance(part, str) for value in np.ravel(part)]
    return numbers, dataclasses.replace(found, value=0, stderr=0, rounding=0, details={})


@pytest.mark.parametrize("cls", CLASSES.values(), ids=CLASSES)
def test_more_rows_compile_nothing_and_padding_changes_nothing(cls, compiles):
    (numbers, words), (plain, same) = outcome(cls, 37), outcome(cls, 37, pad=False)
    assert numbers == pytest.approx(plain, rel=1e-4, abs=1e-6)
    assert words == same
    compiles.clear()
    assert outcome(cls, 38) != outcome(cls, 48)
    assert not compiles


def test_a_network_keeps_the_steps_of_its_true_rows(compiles):
    x, cls = np.float32(normal(208, 128)), jaxrc.MLP(ascent=jaxrc.Ascent(restarts=1))
    first, there = jaxrc.run(cls, x[:193], key=0, draws=2), jnp.asarray(x)
    compiles.clear()
    assert jaxrc.run(cls, there, key=0, draws=2).notes != first.notes
    assert not compiles
    assert first.notes[0] == bind(cls, x[:193], None, key=0, pad=False).problem.notes[0]


def test_a_searched_gram_matrix_is_not_padded_with_zeros():
    x, cls = X[:37], Kernel("precomputed")  # a loss may have no gradient at a score of 0
    factor = np.asarray(cls.model(bind(cls, x @ x.T, None, key=0).sample).model.x)
    np.testing.assert_allclose(factor[37:], factor[:11], atol=1e-5)
    assert factor.any(1).all()


def test_given_signs_and_masks(compiles):
    for rows in (37, 38):
        compiles.clear()
        x, signs, mask = X[:rows], np.sign(normal(4, rows)), np.arange(rows) < 35
        assert jaxrc.suprema(Finite(), x, signs) == pytest.approx((signs @ x).max(1) / rows, 1e-5)
        masked = jaxrc.estimate(Finite(), x, key=0, draws=32, mask=mask)
        assert masked.value == pytest.approx(
            jaxrc.estimate(Finite(), x[:35], key=0, draws=32).value
        )
    assert not compiles


def test_a_table_is_copied_once_from_the_host_and_never_on_the_device():
    x = np.ones((2001, 1000), np.float32)
    tracemalloc.start()
    binding = bind(Linear(), x, None, key=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert binding.sample.height == 2048
    assert peak < 1.2 * x.nbytes
    there = jnp.asarray(X[:37])
    assert bind(Linear(), there, None, key=0).problem.solver.table.values is there


def test_the_grid_wastes_little_and_passes_no_power_of_two():
    rows = np.arange(256, 2**14 + 1)
    heights = np.array([grid_rows(int(n)) for n in rows])
    assert ((rows <= heights) & (heights < 1.0625 * rows)).all()
    assert np.mean(heights / rows) < 1.025
    assert (np.ceil(np.log2(rows)) == np.ceil(np.log2(heights))).all()
