import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job
from jaxrc.sets import Ball, PerLeaf
from tests.oracles import digits

RNG = np.random.default_rng(0)
PLANE = RNG.normal(size=(60, 2)) * [1, 2] + [0.5, 0]
SIGNS = RNG.choice([-1, 1], (32, 60))
DIGITS = np.float32(digits()[0][:256])


def best_neuron(x, signs):
    """max over unit w of |Σ σ_i relu(w·x_i)| / n, exactly, by the arcs between the kinks."""
    kinks = np.arctan2(x[:, 1], x[:, 0])[:, None] + [-np.pi / 2, np.pi / 2]
    kinks = np.sort(kinks.ravel() % (2 * np.pi))
    middles = (kinks + np.r_[kinks[1:], kinks[0] + 2 * np.pi]) / 2
    active = np.c_[np.cos(middles), np.sin(middles)] @ x.T > 0
    sums = np.einsum("kn,an,nd->kad", signs, active, x)
    inside = np.arctan2(sums[..., 1], sums[..., 0])
    angles = np.c_[inside, inside + np.pi, np.tile(kinks, (len(signs), 1))]
    hidden = np.maximum(np.stack([np.cos(angles), np.sin(angles)], -1) @ x.T, 0)
    return np.abs(np.einsum("kan,kn->ka", hidden, signs)).max(1) / len(x)


EXACT = best_neuron(PLANE, SIGNS)


@pytest.mark.parametrize(("scale", "radius"), [(1, 2.0), (1e-30, 1e-3), (1e200, 1e3)])
@pytest.mark.as_shipped
def test_two_layers_in_the_plane(scale, radius):
    found = jaxrc.suprema(jaxrc.MLP(radius=(radius, 3)), PLANE * scale, SIGNS) / (
        3 * radius * scale
    )
    assert (found <= EXACT * (1 + 1e-5)).all()
    assert found.mean() >= 0.995 * EXACT.mean()


def test_a_deeper_network_reaches_the_two_layers_inside_it():
    found = jaxrc.suprema(jaxrc.MLP((4, 4), (2, 0.5, 3)), PLANE, SIGNS) / 3
    assert (found >= 0.995 * EXACT).all()
    assert found.mean() < 1.2 * EXACT.mean()


@pytest.mark.as_shipped
def test_the_same_network_as_a_black_box():
    def init(key):
        return jnp.zeros((2, 32)), jnp.zeros(32)

    cls = jaxrc.Parametric(lambda p, x: jax.nn.relu(x @ p[0]) @ p[1], init, PerLeaf(Ball()))
    found = jaxrc.suprema(cls, PLANE, SIGNS)
    assert (found <= EXACT * (1 + 1e-5)).all()
    assert found.mean() >= 0.99 * EXACT.mean()


def test_one_tanh_unit_with_biases_matches_a_grid():
    x = PLANE[:, :1]
    grid = np.tanh(np.linspace(-2, 2, 201)[:, None, None] * x.T + np.linspace(-1, 1, 201)[:, None])
    exact = 3 * np.abs(grid.reshape(-1, 60) @ SIGNS.T).max(0) + 0.5 * np.abs(SIGNS.sum(1))
    found = 60 * jaxrc.suprema(jaxrc.MLP(8, (2, 3), "row_l1", "tanh", (1, 0.5)), x, SIGNS)
    assert (found <= exact * 1.001).all()
    assert found.mean() >= 0.995 * exact.mean()


def test_saturated_tanh_units_are_still_climbed():
    x, signs = DIGITS[:60] - DIGITS.mean(0), SIGNS[:8]
    cls = jaxrc.MLP(1, (1e9, 1), activation="tanh")
    # Sixty digits are nearly shattered by half-spaces; a random one gets under 0.4.
    assert 0.7 < jaxrc.suprema(cls, x, signs).mean() <= 1 + 1e-6


VARIANTS = [
    jaxrc.MLP((3, 3), (1, 2, 0.5), bias=0.5),
    jaxrc.MLP(4, 1.5, activation="tanh", bias=(0.3, 0)),
    jaxrc.MLP(3, norm="spectral", outputs=2),
    jaxrc.MLP(3, 2.0, "row_l1", bias=0.5, outputs=2),
]


@pytest.mark.parametrize("cls", VARIANTS)
def test_by_enumeration_the_upper_bound_is_above_ascent(cls):
    found = jaxrc.bracket(cls, np.float32(PLANE[: 6 // cls.layers.widths[-1]]), key=0)
    assert (found.lower.kind, found.upper.kind) == ("lower", "upper")
    assert found.lower.signs == found.upper.signs == "exhaustive"
    assert found.lower.value < found.upper.value < 2.5 * found.lower.value


@pytest.mark.as_shipped
def test_digits_bracket_and_control_variate():
    found = jaxrc.bracket(jaxrc.MLP(), DIGITS, key=0, draws=128)
    assert found.upper.value < 1.55 * found.lower.value
    assert found.lower.details["longer_search_gain"] < 1e-3
    assert found.lower.details["non_finite"] == 0
    job = Job.of(bind(jaxrc.MLP(), DIGITS, None, key=0), 128, "auto", control=False)
    plain = job.run()
    signs = job.sampler.plan.signs(job.sampler.key, 0, 128).spell()[0]
    assert plain.value == pytest.approx(jaxrc.suprema(jaxrc.MLP(), DIGITS, signs).mean(), rel=1e-4)
    assert abs(found.lower.value - plain.value) < 3 * plain.stderr
    assert found.lower.stderr < plain.stderr / 10


def test_starts_do_not_depend_on_the_batching():
    cls = jaxrc.MLP(ascent=jaxrc.Ascent(steps=1, restarts=1))  # so that the start decides
    sampler = Job.of(bind(cls, PLANE, None, key=3), 8, "iid").sampler
    solve = jax.jit(type(sampler).suprema)
    whole, part = solve(sampler, 0), solve(dataclasses.replace(sampler, batch=2), 6)
    np.testing.assert_allclose(whole.plus[:, 6:], part.plus, rtol=1e-5)


def test_under_jit_vmap_and_grad():
    def both(radius, x, key):
        cls = jaxrc.MLP(radius=radius, ascent=jaxrc.Ascent(20, 4))
        found = jaxrc.bracket(cls, x, key=key, draws=16, mask=np.arange(30) < 25)
        return jnp.stack([found.lower.value, found.upper.value])

    def with_slopes(radius, x, key):
        value, pullback = jax.vjp(lambda radius, x: both(radius, x, key), radius, x)
        return value, *pullback(jnp.ones(2))

    x = np.float32([PLANE[:30], PLANE[:30], 0 * PLANE[:30], PLANE[:30]])
    x[1, 27], x[3, 0] = np.nan, np.nan  # only the second counts
    radii = jnp.array([1.0, 3.0, 1.0, 1.0])
    value, by_radius, by_x = map(
        np.asarray, jax.jit(jax.vmap(with_slopes, (0, 0, None)))(radii, x, 0)
    )
    assert 0 < value[0, 0] < value[0, 1]
    np.testing.assert_allclose(value[1], 9 * value[0], rtol=1e-5)
    # Euler's identity: both sides have degree 2 in the radius and degree 1 in x.
    np.testing.assert_allclose(by_radius[:2] * radii[:2], 2 * value[:2].sum(1), rtol=1e-4)
    assert np.sum(by_x[0] * x[0]) == pytest.approx(value[0].sum(), rel=1e-4)
    assert not value[2].any()
    assert np.isfinite(by_x[2]).all()
    assert np.isnan(value[3]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": np.inf}, "finite"),
        ({"radius": (1, 1, 1)}, "each of the 2 layers"),
        ({"hidden": ()}, "hidden"),
        ({"hidden": (4, 0)}, "hidden"),
        ({"hidden": (10**6, 10**6)}, "limited to"),
        ({"hidden": (10**7,), "activation": "tanh"}, "would hold"),
        ({"hidden": (2,) * 300}, "256 layers"),
        ({"norm": 2}, "frobenius"),
        ({"activation": "gelu"}, "tanh"),
        ({"radius": 1e200}, "overflow"),
        ({"ascent": 10}, "jaxrc.Ascent"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        jaxrc.estimate(jaxrc.MLP(**options), PLANE, key=0)
