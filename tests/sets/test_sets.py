import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrc
from jaxrc.sets import Around, Ball, Box, Frozen, PerLeaf, RowBall, Simplex, SpectralBall, project

LO, HI = np.array([-1.0, 0, 2, -3]), np.array([0.5, 0, 4, -1])


def lp(order):
    return lambda w: np.linalg.norm(w.ravel(), order) - 2


# Each set, with a function that is at most 0 exactly on it.
SETS = {
    "l1": (Ball(2.0, 1), lp(1)),
    "l2": (Ball(2.0), lp(2)),
    "l3": (Ball(2.0, 3), lp(3)),
    "l1.5": (Ball(2.0, 1.5), lp(1.5)),
    "linf": (Ball(2.0, np.inf), lp(np.inf)),
    "box": (Box(LO, HI), lambda w: np.maximum(LO - w, w - HI).max()),
    "simplex": (Simplex(2.0), lambda w: max(abs(w.sum() - 2), -w.min())),
    "spectral": (SpectralBall(2.0), lambda w: np.linalg.norm(w, 2) - 2),
    "rows": (RowBall(2.0, 1), lambda w: np.abs(w).sum(1).max() - 2),
    "columns": (RowBall(2.0, axis=0), lambda w: np.linalg.norm(w, axis=0).max() - 2),
}


@jax.jit
def examine(each, z):
    nearest = each.project(z)
    return each.support(z), each.support_point(z), nearest, each.support(z - nearest)


@pytest.mark.parametrize("name", SETS)
def test_support_point_and_projection_check_each_other(name):
    each, excess = SETS[name]
    rng = np.random.default_rng(0)
    for scale in (0, 0.05, 1, 30):
        z = scale * rng.standard_normal((3, 4), np.float32)
        support, point, nearest, beyond = map(np.asarray, examine(each, z))
        assert excess(point) < 1e-5
        assert excess(nearest) < 1e-5
        assert np.sum(point * z) == pytest.approx(support, rel=1e-5)
        # No point of the set lies further along z − nearest, which characterises a projection.
        assert beyond <= np.sum((z - nearest) * nearest) + 1e-4 * (1 + scale)
    for scale in (1e-30, 1e30):
        np.testing.assert_allclose(examine(each, scale * z)[1], point, atol=1e-5)


@pytest.mark.parametrize("each", [Ball(0.0), Ball(0.0, 1), Simplex(0.0)])
def test_radius_zero_projects_to_zero(each):
    assert not examine(each, np.ones((3, 4), np.float32))[2].any()


def test_a_set_of_ones_own_needs_only_its_support_function():
    class Diamond(jaxrc.sets.Set):
        def support(self, z):
            return jnp.abs(z).max()

    assert Diamond().support_point(jnp.array([1.0, -3.0])).tolist() == [0, -1]
    with pytest.raises(ValueError, match="no projection"):
        Diamond().project(jnp.ones(2))


def test_trees():
    params = {"a": np.array([3.0, 0]), "b": {"c": np.array([[4.0]]), "count": np.array(7)}}

    def floats(constraint):
        found = project(constraint, params)
        assert found["b"]["count"] == 7
        return [float(found["a"][0]), float(found["b"]["c"][0, 0])]

    assert floats(Ball(1.0)) == pytest.approx([0.6, 0.8])
    assert floats(PerLeaf(Ball(1.0))) == pytest.approx([1, 1])
    assert floats({"a": Frozen(), "b": Ball(2.0)}) == pytest.approx([3, 2])
    by_path = PerLeaf(lambda path, leaf: Frozen() if path == "b/c" else Box(0, 1))
    assert floats(by_path) == pytest.approx([1, 4])


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ({"a": Ball(), "b": None}, "'b' has None.*unbounded"),
        (PerLeaf(lambda path, leaf: None), "unbounded"),
        ({"a": Ball()}, "not shaped like"),
        (SpectralBall(), "use PerLeaf"),
        (PerLeaf(RowBall(axis=1)), "axis 1"),
        (Box(np.zeros(2), np.ones(2)), "box has shape"),
        (Around({"a": np.ones(2)}, Ball()), "'b' has shape .* the centre has nothing"),
        (Around({"a": np.ones(2), "b": np.ones(1)}, Ball()), r"centre has shape \(1,\)"),
        (Around([np.ones(2)], Ball()), "centre is not shaped like"),
        (Around({"a": np.ones(2), "b": np.ones(3)}, None), "unbounded"),
    ],
)
def test_refusals(constraint, message):
    with pytest.raises(ValueError, match=message):
        project(constraint, {"a": np.ones(2), "b": np.ones(3)})


def test_linear_classes_over_matrix_balls():
    rng = np.random.default_rng(1)
    x, signs = rng.normal(size=(5, 3)), rng.choice([-1, 1], (400, 5, 2))
    sums = np.einsum("knc,nd->kcd", signs, x) / 5
    nuclear, rows = np.linalg.norm(sums, "nuc", (1, 2)), np.abs(sums).max(2).sum(1)
    for weights, truth in ((SpectralBall(2.0), nuclear), (RowBall(2.0, 1), rows)):
        cls = jaxrc.Linear(weights=weights, outputs=2)
        np.testing.assert_allclose(jaxrc.suprema(cls, x, signs), 2 * truth, rtol=1e-9)
        bound = min(jaxrc.bounds.closed_forms(cls, x).values())
        assert 2 * truth.mean() < bound < 5 * truth.mean()


@pytest.mark.parametrize("name", [name for name in SETS if name != "box"])
def test_steps_and_wrapping_stay_inside_and_steps_reach_the_support(name):
    each, excess = SETS[name]
    z, v = np.random.default_rng(2).standard_normal((2, 3, 4), np.float32)

    @jax.jit
    def path(z, v):
        def step(w, stride):
            return (each.advance(w, z, stride),) * 2

        wrapped = jax.vmap(each.wrap)(jnp.geomspace(1e-3, 1e3, 200)[:, None, None] * v)
        return jax.lax.scan(step, each.support_point(v), jnp.geomspace(4, 0.02, 40))[1], wrapped

    steps, wrapped = map(np.asarray, path(z, v))
    assert max(map(excess, steps)) < 1e-5
    assert -0.02 < max(map(excess, wrapped)) < 1e-5
    assert np.sum(steps[-1] * z) == pytest.approx(float(each.support(z)), rel=1e-3)


@pytest.mark.parametrize("shape", [(200, 40), (40, 200), (64, 64), (3, 3, 4, 8), (5,)])
def test_spectral_steps_need_no_svd_and_never_leave_the_ball(shape):
    rng, ball = np.random.default_rng(0), SpectralBall()
    left, _, right = np.linalg.svd(rng.normal(size=shape).reshape(-1, shape[-1]), False)
    step = jax.jit(lambda z: ball.advance(0 * z, z, jnp.float32(1e6)))
    assert "svd" not in str(jax.make_jaxpr(step)(np.ones(shape, np.float32)))
    for least in (1, 0.1, 1e-3, 1e-9, 1e-90):
        values = np.geomspace(1, least, len(right))
        z = (left * values @ right).reshape(shape)
        for scale in (1e-30, 1, 1e30):
            found = np.asarray(step(np.float32(scale * z)), float)
            assert np.linalg.norm(found.reshape(-1, shape[-1]), 2) < 1 + 1e-4
            assert np.sum(found * z) > 0.99 * values.sum()
    assert not step(np.zeros(shape, np.float32)).any()


def test_around_measures_from_the_centre_and_holds_frozen_leaves_there():
    centre = {"a": np.array([1.0, 1]), "b": {"c": np.array([[5.0]]), "name": "x"}}
    params = {"a": np.array([4.0, 5]), "b": {"c": np.array([[-7.0]]), "name": "x"}}

    def floats(constraint):
        found = project(constraint, params)
        return [*map(float, found["a"]), float(found["b"]["c"][0, 0])]

    assert floats(Around(centre, Ball(6.5))) == pytest.approx([2.5, 3, -1])
    assert floats(Around(centre, PerLeaf(Ball(1.0)))) == pytest.approx([1.6, 1.8, 4])
    assert floats(Around(centre, {"a": Box(0, 1), "b": Frozen()})) == pytest.approx([2, 2, 5])
    assert floats({"a": Around(centre["a"], Ball(0.0)), "b": Frozen()}) == pytest.approx([1, 1, -7])
    assert floats(Around(centre, Around(centre, Ball(0.0)))) == pytest.approx([2, 2, 10])
    by_path = PerLeaf(lambda path, leaf: Frozen() if path == "b/c" else Ball(5.0))
    constraint = Around(centre, by_path)
    centre["b"]["c"] += 1  # too late
    assert floats(constraint) == pytest.approx([4, 5, 5])


def test_optimisers_stay_around_a_centre():
    centre = {"w": jnp.array([10.0, 10]), "fixed": jnp.ones(2)}
    constraint = Around(centre, {"w": Ball(5.0), "fixed": Frozen()})
    grads = {"w": jnp.array([3.0, -4]), "fixed": jnp.ones(2)}
    projected = optax.chain(optax.sgd(1.0), jaxrc.training.keep_inside(constraint))
    for optimizer in (projected, jaxrc.support_steps(constraint, 5)):
        params, state = centre, optimizer.init(centre)
        for _ in range(5):
            updates, state = optimizer.update(grads, state, params)
            params = optax.apply_updates(params, updates)
        np.testing.assert_allclose(params["w"], [7, 14], rtol=1e-5)
        np.testing.assert_array_equal(params["fixed"], 1)


def test_a_centre_is_checked_and_cannot_reach_an_exact_class():
    with pytest.raises(ValueError, match="NaN or infinity in the parameter 'w'"):
        Around({"w": np.array([np.nan])}, Ball())
    with pytest.raises(ValueError, match="must be a set"):
        jaxrc.Linear(weights=Around(np.ones(2), Ball()))


@pytest.mark.parametrize(
    ("bias", "constraint"),
    [
        (0.0, {"w": Ball(), "b": Box(-1, 1)}),
        (0, {"w": Ball(), "b": Box(-1, 1)}),
        (np.zeros(2, int), {"w": Ball(), "b": PerLeaf(Ball())}),
        (0.0, Ball()),
        (0, PerLeaf(lambda path, leaf: Ball())),
        (0.0, PerLeaf(lambda path, leaf: Ball(1 + leaf.ndim))),
    ],
)
def test_a_set_on_what_is_no_float_array_is_refused(bias, constraint):
    with pytest.raises(ValueError, match="'b' has a set, but only a float array"):
        project(constraint, {"w": jnp.ones(2), "b": bias})


def test_settings_counters_and_frozen_numbers_need_no_set():
    import equinox as eqx

    params = {"w": jnp.ones(4), "steps": jnp.array(3), "layer": eqx.nn.Dropout(0.25), "eps": 0.5}
    found = project(
        PerLeaf(lambda path, leaf: Frozen() if path in ("eps", "steps") else Ball()), params
    )
    assert (found["w"][0], found["steps"], found["layer"].p, found["eps"]) == (0.5, 3, 0.25, 0.5)
    assert project(Ball(), [jnp.ones(4), jnp.array(3)])[1] == 3
    with pytest.raises(ValueError, match="'p' has a set"):
        project(jax.tree.map(lambda _: Ball(), params["layer"]), params["layer"])
