"""Bounds and certificates for models as their authors write them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxrc
from jaxrc import Parametric, certify, compose, contract, estimate, losses
from jaxrc.classes.base import NoProofError
from jaxrc.sets import Around, Ball, Frozen, PerLeaf
from tests.oracles import digits, normal

X, Y = np.float32(normal(64, 4)), np.sign(normal(64, seed=1))
UNIT = {"key": 0, "loss_range": (0, 1)}


def upper(cls, x=X, **options):
    return estimate(cls.upper(), x, key=0, **options).value


def plain(apply, constraint=None, **shapes):
    params = {name: np.float32(normal(*shape)) for name, shape in shapes.items()}
    return Parametric(lambda p, x: apply(x, **p), lambda key: params, constraint or PerLeaf(Ball()))


def two_layers(x, w, v):
    return jax.nn.relu(x @ w) @ v


def test_a_linear_model_gets_its_exact_complexity():
    cls = plain(lambda x, w, b: x @ w + b, w=(4,), b=(1,))
    exact = estimate(jaxrc.Linear(intercept=1.0), X, key=0, draws=2**17).value
    assert upper(cls, draws=2**17) == pytest.approx(exact, rel=1e-4)


def in_equinox():
    import equinox as eqx

    return lambda model, x: jax.vmap(model)(x), lambda key: eqx.nn.MLP(4, 2, 5, 2, key=key)


def in_linen():
    from flax import linen as nn

    model = nn.Sequential([nn.Dense(5), nn.relu, nn.Dense(5), nn.relu, nn.Dense(2)])
    return model.apply, lambda key: model.init(key, jnp.ones((1, 4)))


def in_nnx():
    from flax import nnx

    def init(key):
        a, b, c = (nnx.Linear(*io, rngs=nnx.Rngs(key)) for io in ((4, 5), (5, 5), (5, 2)))
        return nnx.Sequential(a, nnx.relu, b, nnx.relu, c)

    return lambda model, x: model(x), init


@pytest.mark.parametrize(
    "make", [in_equinox, in_linen, pytest.param(in_nnx, marks=pytest.mark.nnx)]
)
def test_each_library_gives_the_perceptrons_bound(make):
    expected = upper(jaxrc.MLP((5, 5), bias=1.0, outputs=2))
    assert upper(Parametric(*make(), PerLeaf(Ball()))) == pytest.approx(expected)


def test_a_convolution_has_the_same_bound_in_either_layout():
    import equinox as eqx

    def flat(x, kernel, head):
        h = jax.lax.conv_general_dilated(
            x.reshape(-1, 8, 8, 1),
            kernel,
            (1, 1),
            "SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        return jax.nn.relu(h).reshape(-1, 4, 2, 4, 2, 3).mean((2, 4)).reshape(len(x), -1) @ head

    def init(key):
        first = eqx.nn.Conv2d(1, 3, 3, padding=1, use_bias=False, key=key)
        return first, eqx.nn.AvgPool2d(2, 2), eqx.nn.Linear(48, "scalar", False, key=key)

    def apply(m, x):
        return jax.vmap(lambda row: m[2](m[1](jax.nn.relu(m[0](row.reshape(1, 8, 8)))).ravel()))(x)

    x = np.float32(digits()[0][:64])
    expected = upper(plain(flat, kernel=(3, 3, 1, 3), head=(48,)), x)
    assert upper(Parametric(apply, init, PerLeaf(Ball())), x) == pytest.approx(expected, rel=1e-6)


def test_a_frozen_encoder_needs_no_rule():
    def encode(x):
        return jax.nn.softmax(x[:, :, None] * x[:, None]).reshape(len(x), -1)

    cls = plain(lambda x, w, v: two_layers(encode(x), w, v), w=(16, 3), v=(3,))
    assert upper(cls) == pytest.approx(upper(jaxrc.MLP(3), encode(X)), rel=1e-5)


@pytest.mark.parametrize(
    ("apply", "words"),
    [
        (
            lambda x, w, v: jax.nn.standardize(x @ w) @ v,
            "primitive 'mul', which follows the parameter 'w'",
        ),
        (lambda x, w, v: jnp.einsum("nc,nc->n", x @ w, x * v), "primitive 'dot_general'"),
        (lambda x, w, v: jax.nn.relu(x @ w) @ w.T @ v, "'w' is tied"),
        (
            lambda x, w, v: jnp.sign(x @ w) @ v,
            "no Lipschitz constant .* 'sign', after the parameter 'w'",
        ),
        (lambda x, w, v: (x @ w + np.float32([0, 0, 0, -np.inf])).max(1), "not finite"),
        (lambda x, w, v: x[:, :0] @ w[:0] @ v, "empty"),
        (
            lambda x, w, v: (
                lax.reduce_window(x @ w[:, :3], -np.inf, lax.max, (1, 1), (1, 1), ((0, 0), (0, 1)))
                @ v
            ),
            "nothing but padding",
        ),
        (lambda x, w, v: jnp.sort(x @ w) @ v, "primitive 'sort'"),
        (lambda x, w, v: (x @ w).astype(jnp.bfloat16) @ v, "rounds to bfloat16"),
        (lambda x, w, v: x @ (w / jnp.linalg.norm(w)) @ v, "follows the parameter 'w'"),
    ],
)
def test_what_has_no_rule_is_named(apply, words):
    with pytest.raises(NoProofError, match=words):
        upper(plain(apply, w=(4, 4), v=(4,)))


def test_a_loss_is_contracted_through_the_bound_with_its_factors():
    cls, kept = plain(two_layers, w=(4, 3), v=(3,)), np.arange(64) < 20
    assert upper(cls, mask=kept) == pytest.approx(upper(cls, X[kept]), rel=1e-5)
    weighted = contract(lambda s, y: y * s, cls)
    found = estimate(weighted, X, 1 + 4.0 * kept, key=0)
    assert found.kind == "upper"
    assert found.value == pytest.approx(upper(cls, X * (1 + 4.0 * kept[:, None])), rel=1e-4)
    assert found.details["score_max"] == pytest.approx(np.linalg.norm(X, axis=1).max(), rel=1e-4)
    same = certify(compose(losses.ramp(), jaxrc.MLP(3)), X, Y, **UNIT)
    assert certify(compose(losses.ramp(), cls), X, Y, **UNIT).gap == pytest.approx(same.gap)


def test_under_jit_it_is_the_same_and_has_gradients():
    def value(radius, x):
        leaky = lambda x, w, b, v: jax.nn.leaky_relu(x @ w + b) @ v  # noqa: E731
        return upper(
            plain(leaky, {"w": Ball(radius), "b": Frozen(), "v": Ball()}, w=(4, 3), b=(3,), v=(3,)),
            x,
        )

    found, (by_radius, by_x) = jax.jit(jax.value_and_grad(value, (0, 1)))(2.0, X)
    assert found == pytest.approx(value(2.0, X), rel=1e-4)
    assert by_radius == pytest.approx((value(2.01, X) - value(1.99, X)) / 0.02, rel=0.02)
    assert np.sum(by_x * X) == pytest.approx(2 * float(by_radius), rel=1e-3)


def test_around_a_point_the_bound_shrinks_with_the_radius_and_certify_asks():
    centre = plain(two_layers, w=(4, 8), v=(8,)).init(None)
    small, large = (
        plain(two_layers, Around(centre, PerLeaf(Ball(r))), w=(4, 8), v=(8,)) for r in (0.01, 0.1)
    )
    assert upper(small) == pytest.approx(upper(large) / 10, rel=0.05)
    head = Around(centre, {"w": Frozen(), "v": Ball()})
    exact = estimate(jaxrc.Linear(), np.maximum(X @ centre["w"], 0), key=0).value
    assert exact < upper(plain(two_layers, head, w=(4, 8), v=(8,))) < 1.2 * exact
    cls = jaxrc.symmetrize(compose(losses.ramp(), small))
    with pytest.raises(ValueError, match="chosen_without_sample=True"):
        certify(cls, X, Y, key=0, loss_range=(-1, 1))
    found = certify(cls, X, Y, key=0, loss_range=(-1, 1), chosen_without_sample=True)
    assert "the centre of sets.Around was chosen without this sample" in repr(found)


def test_certify_asks_about_frozen_leaves_and_masks_but_not_counters():
    frozen = plain(two_layers, {"w": Frozen(), "v": Ball()}, w=(4, 8), v=(8,))
    with pytest.raises(ValueError, match=r"frozen parameter \(such as 'w'\) was fitted"):
        certify(compose(losses.ramp(), frozen), X, Y, **UNIT)
    for extra, asked in [
        (np.ones(4, bool), True),
        (np.int32(3), False),
        (jax.random.key(0), False),
    ]:
        cls = Parametric(lambda p, x: x @ p[0], lambda key, e=extra: [jnp.ones(4), e], Ball())
        assert bool(cls.built_around) == asked
