"""Streams, memory maps and sparse tables give the result of the array in memory."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxrc
from jaxrc import Finite, Linear, Stream, estimate
from tests.oracles import normal

X = np.where(normal(701, 70, seed=1) > 1, normal(701, 70), 0) * 1e100
X[:50] = 0
Y = np.sign(normal(701))
FRAME = pd.DataFrame(X)
CLASSES = {
    "finite": Finite(),
    "l2": Linear(intercept=1e100),
    "contracted": jaxrc.contract(lambda s: jax.numpy.tanh(s + 3), Linear(1e-100, 3)),
}
SOURCES = {
    "list": lambda x: Stream(np.array_split(x, 17), len(x)),
    "sparse": scipy.sparse.csr_matrix,
}


@pytest.mark.parametrize("signs", ["hadamard", "iid"])
@pytest.mark.parametrize("cls", CLASSES.values(), ids=CLASSES)
def test_same_key_same_result(cls, signs, small_tiles):
    expected = estimate(cls, X, key=2, signs=signs, draws=2100)
    for source in SOURCES.values():
        found = estimate(cls, source(X), key=2, signs=signs, draws=2100)
        assert found.value == pytest.approx(expected.value, rel=5e-6)
        assert found.stderr == pytest.approx(expected.stderr, rel=1e-3)


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_closed_forms_single_suprema_and_offsets(source):
    assert jaxrc.bounds.closed_forms(Linear(), source(X)) == pytest.approx(
        jaxrc.bounds.closed_forms(Linear(), X), rel=1e-5
    )
    np.testing.assert_allclose(
        jaxrc.suprema(Finite(), source(X), Y[None]), (Y @ X).max() / 701, rtol=1e-5
    )
    small = normal(40, 3)
    assert estimate(Finite(), source(small + 1e8), key=0).value == pytest.approx(
        estimate(Finite(), small, key=0).value, rel=1e-5
    )


def test_an_iterator_is_read_once_and_a_function_as_often_as_needed():
    expected = estimate(Finite(), X, key=0).value
    once = Stream(iter(np.array_split(X, 17)), len(X))
    assert jaxrc.run(Finite(), once, key=0).value == pytest.approx(expected, rel=5e-6)
    with pytest.raises(ValueError, match="another pass"):
        estimate(Finite(), once, key=0)
    again = Stream(lambda: iter(np.array_split(X, 17)), len(X))
    assert jaxrc.run(Finite(), again, key=0, rtol=0.01).value == pytest.approx(expected, rel=0.03)


@pytest.mark.cpu_profile
def test_a_large_memory_map_is_never_held_whole(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2**21 + 5, 40))
    x[:: 2**17] = 1  # 17 live rows, in a file that is otherwise holes
    tracemalloc.start()
    found = estimate(Linear(norm=1), x, key=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8
    truth = estimate(Linear(), np.ones((17, 1)), key=0, signs="exhaustive").value * 17 / len(x)
    assert abs(found.value - truth) < 4 * found.stderr


def test_a_sparse_table_too_large_to_make_dense():
    x = scipy.sparse.eye_array(200_000)
    found = estimate(Linear(), x, key=0, draws=64)
    assert found.value == pytest.approx(200_000**-0.5, rel=1e-5)


def spoiled(value):
    x = normal(90, 3)
    x[80, 1] = value
    return x


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Stream([X], 702), "ended after 701"),
        (lambda: Stream([X], 700), "more than the 700"),
        (lambda: Stream([X, X[:, :3]], 1402), "70 columns"),
        (lambda: Stream([FRAME, FRAME.iloc[:, ::-1]], 1402), "name or order"),
        (lambda: Stream([], 5), "empty"),
        (lambda: Stream(X, 701), r"shape \(rows, columns\)"),
        (lambda: SOURCES["list"](spoiled(np.nan)), "NaN at row 80, column 1"),
        (lambda: SOURCES["list"](spoiled(1e60)), "times as large"),
        (lambda: Stream(iter(np.split(spoiled(np.inf), 3)), 90), "NaN, infinity"),
        (lambda: SOURCES["sparse"](spoiled(np.nan)), "row 80"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        estimate(Finite(), make(), key=0)


def test_other_classes_and_transforms_refuse_them():
    sparse = SOURCES["sparse"](X)
    for cls in (jaxrc.Kernel(), jaxrc.MLP()):
        with pytest.raises(ValueError, match="dense array"):
            estimate(cls, sparse, key=0)
    with pytest.raises(ValueError, match="JAX transform"):
        jax.jit(lambda key: estimate(Finite(), sparse, key=key))(0)
