import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.sets import Ball, Box, Frozen, PerLeaf, RowBall, Simplex, SpectralBall, project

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
        (bound,) = jaxrc.bounds.closed_forms(cls, x).values()
        assert 2 * truth.mean() < bound < 5 * truth.mean()
