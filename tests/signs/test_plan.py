import jax
import numpy as np
import pytest

from jaxrc._core.keys import key_words
from jaxrc._signs import choose_plan


def plan(scheme, rows, draws=None, largest=2048):
    return choose_plan(scheme, rows, 1, draws, usual=8192, largest_block=largest)


def test_auto_goes_by_cost_and_class():
    assert plan("auto", 16)[0].scheme == "exhaustive"
    assert plan("auto", 17)[0].scheme == "hadamard"
    assert plan("auto", 20, 2**20)[0].scheme == "exhaustive"
    assert plan("auto", 100, largest=1)[0].scheme == "iid"


@pytest.mark.parametrize("draws", [1, 33, 64, 1000, 12345, 10**9])
def test_blocks_are_many_enough_and_cover_the_request(draws):
    found, blocks = plan("hadamard", 777, draws)
    assert draws <= found.draws(blocks) <= draws * (1 + 1 / 32)
    assert blocks >= min(draws, 32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("exhaustive", 31), "limited to 30"),
        (("iid", 100, 2**32), "draws is limited"),
        (("iid", 100, 0), "whole number"),
        (("iid", 100, 2.5), "whole number"),
        (("random", 100), "signs must be one of"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        plan(*arguments)


def test_every_form_of_a_key_agrees_and_large_seeds_differ():
    for key in (np.int64(5), jax.random.key(5), jax.random.PRNGKey(5), jax.numpy.int32(5)):
        np.testing.assert_array_equal(key_words(key), key_words(5))
    assert tuple(key_words(2**32 + 5)) != tuple(key_words(5))
    first, second = (key_words(jax.random.key(seed, impl="rbg")) for seed in (0, 1))
    assert tuple(first) != tuple(second)
    for bad in (-1, 2**64, 1.5, None, jax.random.split(jax.random.key(0), 3)):
        with pytest.raises(ValueError, match="seed"):
            key_words(bad)
