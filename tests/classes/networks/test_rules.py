"""No search beats a bound or leaves a range. JAXRC_NETWORKS sets how many networks to try."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import hadamard

import jaxrc
from jaxrc._engine.bind import make_sample
from jaxrc.classes._networks.proof import moments, rules
from jaxrc.classes._networks.proof.activation import prove, within
from jaxrc.classes._networks.proof.indices import windows
from jaxrc.classes._networks.proof.peeling import Peeling
from jaxrc.sets import Ball, Box, PerLeaf
from tests.classes.networks.random_networks import random_network, search
from tests.oracles import all_signs, normal

SEEDS = range(int(os.environ.get("JAXRC_NETWORKS", "8")))


@functools.cache
def searched(seed):
    cls, x, outputs = random_network(seed)
    return cls.describe(make_sample(cls, x, None)[0]), all_signs(len(x)), search(cls, x, outputs)


def excess(seed):
    """The largest ratio of what the search found to what was proved."""
    described, signs, (suprema, lo, hi) = searched(seed)
    peeling = Peeling(described, False)
    closed, first = peeling.bounds(None)
    ratios = [suprema.mean() / closed]
    if first is not None:
        lengths = np.linalg.norm(signs @ first.table, np.inf if first.entrywise else 2, axis=1)
        ratios += [
            suprema.mean() / (first.slope * lengths + first.shift * abs(signs.sum(1))).mean()
        ]
    middle, half = (
        (peeling.scores.hi + peeling.scores.lo) / 2,
        np.ptp(peeling.scores[:2], axis=0) / 2,
    )
    return max(*ratios, *np.maximum(hi - middle, middle - lo) / (half + 1e-7))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_search_beats_the_bound_or_leaves_the_range(seed):
    assert 0.02 < excess(seed) <= 1


@pytest.mark.parametrize(
    "rule",
    [
        rules.Measured,
        rules.Product,
        rules.Patches,
        rules.Added,
        rules.Largest,
        rules.Activate,
        rules.Joined,
    ],
)
def test_a_rule_that_is_too_small_is_caught(rule, monkeypatch):
    true = rule.sizes

    def smaller(layer, run, *given):  # in the moments alone, which is the harder to notice
        return true(layer, run, *given).times(1 if run.ranging else 0.2)

    monkeypatch.setattr(rule, "sizes", smaller)
    assert max(map(excess, range(8))) > 1


def upper(apply, x, *sets):
    init = lambda key: [jnp.zeros(shape) for _, shape in sets]  # noqa: E731
    cls = jaxrc.Parametric(lambda w, x: apply(x, *w), init, [each for each, _ in sets])
    return len(x) * jaxrc.estimate(cls.upper(), np.float32(x), key=0).value


def test_squares_do_not_add_over_positions_at_order_one():
    x, sets = [[1, 1], [1, -1]], [(Ball(), (1, 1)), (Ball(), (2,))]
    assert 2 <= upper(lambda x, w, v: (x[..., None] @ w)[..., 0] @ v, x, *sets) < 2.001


def test_relu_costs_more_than_a_constant_where_channels_share_no_budget():
    x = hadamard(256) / 16
    truth = 256 * jaxrc.estimate(jaxrc.Linear(), np.maximum(x, 0), key=0).value
    relu = lambda x, d, v: jax.nn.relu(x * d) @ v  # noqa: E731
    assert upper(relu, x, (Box(0, 1), (256,)), (Ball(), (256,))) > truth


def test_an_activation_costs_more_than_its_constant():
    sets = [(Ball(), (1, 1024)), (Ball(), (1024,))]
    at_zero = upper(lambda x, w, v: jax.nn.sigmoid(x @ w) @ v, np.zeros((3, 1)), *sets)
    assert at_zero == pytest.approx(16 * 1.5)  # ½ √units E|Σσ|
    # With k equal units, the root mean square of the supremum passes that of the linear class.
    x, k = np.array([1.0, 1.0, 2.0]), np.arange(1, 1025)[:, None]
    sums = np.abs(all_signs(3) @ (k**0.5 * np.tanh(x / k**0.5)).T).max(1)
    assert np.sqrt(np.mean(sums**2)) > np.linalg.norm(x)
    assert upper(lambda x, w, v: jnp.tanh(x @ w) @ v, x[:, None], *sets) > np.sqrt(np.mean(sums**2))


def test_max_pooling_costs_more_than_its_largest_position():
    x = np.eye(8)[..., None]  # each example is lit at a position of its own
    truth = np.abs(all_signs(8).sum(1)).mean()
    sets = [(Ball(), (1, 1)), (Ball(), (1,))]
    assert 2 < truth <= upper(lambda x, w, v: jax.nn.relu(x @ w).max(1) @ v, x, *sets)


@pytest.mark.parametrize("x", [normal(10, 6), normal(10, 1) * np.ones(6), np.eye(10, 6) + 3])
def test_the_moments_hold_and_are_sharp_with_many_directions(x):
    run = rules.Pass(np, moments.ORDERS[None], None, {}, {})
    found = moments.sizes(run, moments.gram(x.T[None], 10), 6)
    sums, p = all_signs(10) @ x, moments.ORDERS
    for bound, order in ((found.norm, 2), (found.entry, np.inf)):
        truth = np.mean(np.linalg.norm(sums, order, axis=1)[:, None] ** p, 0) ** (1 / p)
        assert (truth <= bound[0] * (1 + 1e-12)).all()
    chi = [np.prod(64 + 2.0 * np.arange(k // 2)) ** (1 / k) for k in p]
    np.testing.assert_allclose(moments.sizes(run, np.eye(64)[None, None], 64).norm[0], chi, 1e-9)


@pytest.mark.parametrize(
    ("function", "odd", "homogeneous"),
    [
        (jax.nn.relu, False, True),
        (jax.nn.sigmoid, True, False),
        (jax.nn.silu, False, False),
        (lambda z: jnp.abs(z) * z.astype(bool).astype(z.dtype) + z**2, False, False),
        (lambda z: z * jnp.cos(z) + 2, True, False),
        (lambda z: jnp.tanh(z + 1), False, False),
        (lambda z: jax.nn.sigmoid(z) * z**2, False, False),
    ],
)
def test_what_is_proved_about_an_activation(function, odd, homogeneous):
    found, z = prove(function), np.linspace(-3, 3, 601)
    only_kinks = not found.offset and any(not split.rest[:-1].any() for split in found.splits)
    assert (found.odd, only_kinks) == (odd, homogeneous)
    with jax.enable_x64(True):
        values = np.asarray(function(z))
    for linear, kink, rest in found.splits:
        steepest = np.abs(np.diff(values - linear * z - kink * abs(z)) / 0.01).max()
        assert steepest - 1e-12 <= within(rest, np.array(3.0)) <= 1.5 * steepest + 1e-12


def test_an_overflow_under_jit_is_not_taken_for_zero():
    def deep(w, x):
        h = x[:, :, None]
        for each in w[:4]:
            h = jnp.tanh(h @ each)
        return h.reshape(len(x), -1) @ w[4]

    init = lambda key: [*jnp.zeros((4, 1, 1)), jnp.zeros(2)]  # noqa: E731
    cls, x = jaxrc.Parametric(deep, init, [*[Ball(1e10)] * 4, Ball()]), np.float32(normal(4, 2))
    attained = np.linalg.norm(all_signs(4) @ np.sign(x), axis=1).mean() / 4
    assert attained < jax.jit(lambda x: jaxrc.estimate(cls.upper(), x, key=0).value)(x) < 1.5


def test_a_position_far_smaller_than_another_still_counts_under_jit():
    cls = jaxrc.Parametric(lambda w, x: (x[:, :, None] @ w)[:, 1], lambda key: jnp.ones(1), Ball())
    found = jax.jit(lambda x: jaxrc.estimate(cls.upper(), x, key=0).value)
    assert found(np.float32([[1e10, 1e-12]] * 4)) == pytest.approx(5e-13, rel=1e-3, abs=0)


def test_padding_after_a_last_activation_is_in_the_range():
    apply = lambda w, x: jnp.pad(jax.nn.sigmoid(x @ w), ((0, 0), (0, 1)))  # noqa: E731
    cls = jaxrc.Parametric(apply, lambda key: jnp.ones((2, 1)), Ball(0.1))
    lo, hi, _ = Peeling(cls.describe(make_sample(cls, normal(3, 2), None)[0]), False).scores
    assert (lo <= 0).all()
    assert (hi > 0.5).all()


def test_a_fixed_mask_may_be_written_with_where():
    x, mask, sets = normal(40, 3), np.array([True, False, True]), [(Ball(), (3, 3)), (Ball(), (3,))]
    found = [
        upper(lambda x, w, v, keep=keep: keep(x @ keep(w)) @ v, x, *sets)
        for keep in (
            lambda z: z * mask,
            lambda z: jnp.where(mask, z, 0),
            lambda z: jnp.where(~mask, 0, z),
        )
    ]
    assert found == pytest.approx([found[0]] * 3)


def test_windows_are_those_of_a_convolution():
    image, kernel = normal(1, 1, 5, 4), normal(1, 1, 3, 2, seed=1)
    geometry = ((2, 1), ((2, -1), (0, 3)), (1, 2), (2, 1))
    expected = jax.lax.conv_general_dilated(image, kernel, *geometry)[0, 0]
    places = windows(np.arange(20).reshape(5, 4), (3, 2), *geometry)
    np.testing.assert_allclose(np.append(image, 0)[places] @ kernel.ravel(), expected, atol=1e-5)


def test_each_leaf_of_one_ball_may_take_the_whole_radius():
    x, net = normal(40, 3), lambda w, x: jax.nn.relu(x @ w[0]) @ w[1]
    init = lambda key: [jnp.zeros((3, 4)), jnp.zeros(4)]  # noqa: E731
    found = [
        jaxrc.estimate(cls.upper(), x, key=0).value
        for cls in (jaxrc.Parametric(net, init, each) for each in (Ball(2.0), PerLeaf(Ball(2.0))))
    ]
    assert found == pytest.approx([jaxrc.estimate(jaxrc.MLP(4, 2.0).upper(), x, key=0).value] * 2)
