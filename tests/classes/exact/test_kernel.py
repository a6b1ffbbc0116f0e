import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxrc
from jaxrc import Kernel
from tests.oracles import assert_covers, normal

pytestmark = pytest.mark.as_shipped
X = normal(60, 4)
GRAM = np.exp(-cdist(X, X, "sqeuclidean") / 4)
PRECOMPUTED = Kernel("precomputed")


def value(cls, x):
    return jaxrc.estimate(cls, x, key=0).value


def test_a_precomputed_matrix_gives_the_named_kernels_result_at_any_scale():
    expected = value(Kernel(), X)
    for scale in (1, 1e-60, 1e200):
        assert value(PRECOMPUTED, GRAM * scale) == pytest.approx(
            expected * scale**0.5, rel=1e-5, abs=0
        )
    assert value(PRECOMPUTED, GRAM.round(4)) == pytest.approx(expected, rel=1e-3)
    assert 60**-0.5 / 2**0.5 < expected < jaxrc.bounds.kernel_trace(Kernel(), X)


def test_a_singular_matrix_passes():
    found = jaxrc.estimate(PRECOMPUTED, X[:, :1] @ X[:, :1].T, key=0)
    assert found.value == pytest.approx(value(jaxrc.Linear(), X[:, :1]), rel=1e-4)


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_radial_kernels_survive_shifts_and_extreme_scales(name):
    assert value(Kernel(name), X + 1e8) == pytest.approx(value(Kernel(name), X), rel=1e-5)
    assert value(Kernel(name), X * 1e200) == pytest.approx(60**-0.5, rel=1e-6)  # G is the identity
    ones = jaxrc.estimate(jaxrc.Linear(), np.ones((60, 1)), key=5, draws=2**16)
    assert value(Kernel(name), X * 1e-30) == pytest.approx(ones.value, rel=0.01)


def test_far_apart_duplicates_keep_their_distance_of_zero():
    x = np.repeat(X[:30] * 1e4, 2, axis=0)
    pairs = np.kron(np.eye(30), np.ones((2, 2)))
    assert value(Kernel(), x) == pytest.approx(value(PRECOMPUTED, pairs), rel=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e100])
@pytest.mark.parametrize(
    "cls", [Kernel("poly", degree=1, coef0=0.0, gamma=1.0), Kernel(jax.numpy.inner)]
)
def test_other_kernels_survive_extreme_scales(cls, scale):
    found = jaxrc.estimate(cls, X * scale, key=0)
    assert_covers(found, scale * jaxrc.estimate(jaxrc.Linear(), X, key=1, draws=2**18).value)


def test_no_gram_matrix_of_low_rank_is_refused():
    for seed in range(200):
        x = np.random.default_rng(seed).standard_normal((60, 2)).astype(np.float32)
        found = jaxrc.estimate(PRECOMPUTED, x @ x.T, key=0, draws=1024).value
        assert 0.5**0.5 < found / (np.linalg.norm(x) / 60) < 1  # Khintchine and Jensen


def lowered(gram):
    """One negative eigenvalue, spread so thin that no single entry shows it."""
    direction = np.sign(normal(60, seed=2)) / 60**0.5
    flat = np.eye(60) - np.outer(direction, direction)
    return flat @ gram @ flat - 0.3 * np.outer(direction, direction)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (-GRAM, "diagonal is negative"),
        (cdist(X, X), "distances"),
        (np.triu(GRAM), "not symmetric"),
        (lowered(GRAM), "negative eigenvalue"),
        (np.array([[1, 2], [2, 1]]), "not positive semi-definite"),
        (GRAM[:5], "square"),
    ],
)
def test_a_matrix_that_is_no_gram_matrix_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        value(PRECOMPUTED, matrix)


def test_under_jit_it_gives_nan():
    call = jax.jit(lambda gram: value(PRECOMPUTED, gram))
    assert np.isnan(call(lowered(GRAM)))
    assert np.isfinite(call(GRAM))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Kernel("sigmoid"), "kernel must be one of"),
        (lambda: Kernel(gamma=-1.0), "gamma"),
        (lambda: Kernel("precomputed", gamma=1.0), "gamma applies only"),
        (lambda: Kernel("poly", degree=10**9), "limited to 256"),
        (lambda: Kernel("poly", coef0=-1.0), "coef0"),
        (lambda: Kernel(lambda a, b: np.exp(np.dot(a, b))), "jax.numpy"),
        (lambda: Kernel(lambda a, b: jax.numpy.abs(a - b).sum()), "positive semi-definite"),
    ],
)
def test_bad_kernels_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        value(make(), X)
