import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

from jaxrc._core.keys import key_words, random_words
from jaxrc._signs import Plan
from tests.oracles import all_signs, normal

KEY = key_words(7)
PLANS = [
    Plan("iid", 77, 1),
    Plan("iid", 5, 3),
    Plan("exhaustive", 7, 1),
    Plan("hadamard", 3, 1, 2),
    Plan("hadamard", 77, 1, 128),
    Plan("hadamard", 77, 2, 8),
    Plan("hadamard", 333, 1, 64),
    Plan("hadamard", 1501, 1, 1024),
]
spell = jax.jit(lambda signs: signs.spell())


def test_the_words_are_threefry():
    key, *counters = np.random.default_rng(0).integers(2**32, size=(3, 2), dtype=np.uint32)
    found = random_words(key, *counters)
    np.testing.assert_array_equal(np.ravel(found), threefry_2x32(key, np.ravel(counters)))


@pytest.mark.parametrize("plan", PLANS, ids=str)
def test_every_product_equals_the_spelled_out_signs(plan):
    table = normal(plan.rows, 5).astype(np.float32)
    weights = np.linspace(0, 1, plan.rows, dtype=np.float32)
    gram, cut = table @ table.T, plan.size * (plan.rows // plan.size // 2)

    @jax.jit
    def products(signs, table, gram):
        buckets, factors = signs.spread()
        sums = jax.ops.segment_sum(factors[:, :, None] * table[:, None], buckets, signs.size)
        shares = signs.fold(table[cut:], cut) + (signs.fold(table[:cut]) if cut else 0)
        forms = signs.quadratic(lambda a, b: gram[a[:, None], b], jnp.float32)
        return (
            signs.times(table),
            signs.unfold(shares),
            signs.unfold(signs.from_buckets(sums)),
            forms,
        )

    *found, forms = products(plan.signs(KEY, 32, 4, weights), table, gram)
    plain = np.asarray(spell(plan.signs(KEY, 32, 4)), np.float64)
    assert plain.shape == (plan.size, 4 * plan.outputs, plan.rows)
    assert set(np.unique(plain)) == {-1, 1}
    expected = (plain * weights) @ table
    for product in found:
        np.testing.assert_allclose(product, expected, atol=2e-4)
    np.testing.assert_allclose(forms, (expected**2).sum(-1), rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("plan", [PLANS[1], PLANS[5]], ids=str)
def test_signs_depend_on_the_block_index_and_not_on_the_batch(plan):
    whole = np.asarray(spell(plan.signs(KEY, 0, 96)))
    for first, blocks in [(32, 40), (72, 8)]:
        lanes = slice(first * plan.outputs, (first + blocks) * plan.outputs)
        np.testing.assert_array_equal(spell(plan.signs(KEY, first, blocks)), whole[:, lanes])


def test_signs_are_the_same_in_every_release_and_jax_setting():
    """Checkpoints rely on it."""
    with jax.enable_x64(True), jax.threefry_partitionable(False):
        other = spell(Plan("hadamard", 24, 1, 16).signs(KEY, 0, 1))
    signs = spell(Plan("hadamard", 24, 1, 16).signs(KEY, 0, 1))
    np.testing.assert_array_equal(signs, other)
    assert "".join("+-"[int(sign < 0)] for sign in signs[5, 0]) == "+++-++---+---++-++---+-+"


def test_enumeration_and_its_negation_give_every_vector_once():
    half = np.asarray(spell(Plan("exhaustive", 3, 2).signs(KEY, 0, 32))).reshape(32, 6)
    assert sorted(map(tuple, np.vstack([half, -half]))) == sorted(map(tuple, all_signs(6)))


@pytest.mark.parametrize("plan", [Plan("iid", 6, 1), Plan("hadamard", 6, 1, 4)], ids=str)
def test_each_draw_is_uniform(plan):
    last = np.asarray(spell(plan.signs(KEY, 0, 6400)))[-1]
    counts = np.bincount((last > 0) @ 2 ** np.arange(6), minlength=64)
    assert 30 < ((counts - 100) ** 2 / 100).sum() < 110  # χ² with 63 degrees of freedom


def test_rows_fill_the_buckets_evenly_and_at_random():
    slots = np.asarray(
        Plan("hadamard", 64 * 400, 1, 64).signs(KEY, 0, 1).slot(jnp.arange(64 * 400))
    )
    buckets = slots.reshape(400, 64) % 64
    assert (np.sort(slots) == np.arange(len(slots))).all()
    # In order, or under any affine shuffle, these four rows would cancel in every run.
    assert np.mean(np.bitwise_xor.reduce(buckets[:, [0, 16, 32, 48]], 1) == 0) < 0.08
