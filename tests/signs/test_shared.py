import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxrc
from jaxrc._core.keys import key_words
from jaxrc._signs import Plan

ROWS, LENGTH = 103, 5  # 21 groups, the last of 3 rows
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 3)).astype(np.float32) + 0.5
WEIGHTS = RNG.uniform(size=ROWS).astype(np.float32)
MASK = RNG.uniform(size=ROWS) < 0.7


def every_sign_vector(length):
    groups = np.arange(ROWS) // length
    return np.array(list(itertools.product([-1.0, 1.0], repeat=groups[-1] + 1)))[:, groups]


@pytest.mark.parametrize(("scheme", "size"), [("iid", 1), ("hadamard", 4), ("hadamard", 32)])
def test_every_product_is_that_of_the_groups_signs_repeated(scheme, size, small_tiles):
    gram = X @ X.T

    @jax.jit
    def products(start):
        common = (key_words(1), 32, 2)
        signs = Plan(scheme, ROWS, 2, size, LENGTH).signs(*common, jnp.asarray(WEIGHTS))
        # The second chunk begins inside a group, and inside a run of groups.
        folded = signs.fold(X[:32]) + signs.fold(X[32:], start)
        forms = signs.quadratic(lambda i, j: jnp.asarray(gram)[i][:, j], jnp.float32)
        return (
            Plan(scheme, 21, 2, size).signs(*common).spell(),
            signs.spell(),
            signs.unfold(folded),
            forms,
        )

    groups, spelled, sums, forms = map(np.asarray, products(32))
    expected = np.repeat(groups, LENGTH, 2)[..., :ROWS] * WEIGHTS.astype(float)
    np.testing.assert_array_equal(spelled, expected)
    np.testing.assert_allclose(sums, expected @ X, atol=1e-4)
    np.testing.assert_allclose(forms, ((expected @ X) ** 2).sum(2), rtol=1e-4, atol=1e-2)


def test_enumeration_covers_the_groups_with_a_mask_and_under_jit():
    signs = every_sign_vector(12) * MASK
    exact = (np.linalg.norm(signs @ X, axis=1) + 2 * abs(signs.sum(1))).mean() / MASK.sum()

    @jax.jit
    def found(x, mask):
        return jaxrc.estimate(jaxrc.Linear(intercept=2), x, key=0, mask=mask, block_rows=12)

    result = found(X, MASK)
    assert (result.signs, result.draws, result.kind) == ("exhaustive", 2**9, "heuristic")
    assert float(result) == pytest.approx(exact, rel=1e-5)


def test_no_control_variate_for_independent_signs_biases_a_kernel():
    gram = np.exp(-0.5 * ((X[:, None] - X[None]) ** 2).sum(2))
    signs = every_sign_vector(12)
    exact = np.sqrt(((signs @ gram) * signs).sum(1)).mean() / ROWS
    found = jaxrc.estimate(jaxrc.Kernel("rbf", gamma=0.5), X, key=0, signs="iid", block_rows=12)
    assert abs(found.value - exact) < 4 * found.stderr < 0.02 * exact


def test_dense_streamed_and_sparse_tables_agree_with_the_pooled_table():
    options = {"key": 3, "draws": 256, "signs": "hadamard"}
    pooled = np.add.reduceat(X, np.arange(0, ROWS, LENGTH))
    expected = jaxrc.estimate(jaxrc.Finite(), pooled, **options).value * len(pooled) / ROWS
    for x in (X, jaxrc.Stream(np.array_split(X, 4), ROWS), scipy.sparse.csr_array(X)):
        found = jaxrc.run(jaxrc.Finite(), x, block_rows=LENGTH, **options)
        assert found.value == pytest.approx(expected, rel=1e-5)
        assert (found.kind, found.details["block_rows"]) == ("heuristic", LENGTH)
        assert "shared by blocks of 5 rows" in found.notes[-1]


def test_a_checkpoint_belongs_to_one_block_length(tmp_path):
    options = {"key": 3, "draws": 256, "signs": "hadamard", "checkpoint": tmp_path / "job"}
    jaxrc.run(jaxrc.Finite(), X, block_rows=LENGTH, **options)
    with pytest.raises(jaxrc.InputError, match="block_rows"):
        jaxrc.run(jaxrc.Finite(), X, block_rows=LENGTH + 1, **options)


@pytest.mark.parametrize("length", [0, -1, 2.5, "3", None, ROWS + 1])
def test_bad_lengths_are_refused(length):
    with pytest.raises(jaxrc.InputError, match="block_rows"):
        jaxrc.estimate(jaxrc.Finite(), X, key=0, block_rows=length)
