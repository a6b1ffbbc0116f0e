"""Every class with exact suprema, under every kind of signs, against float64 NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxrc
from jaxrc import Finite, Kernel, Linear, symmetrize
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job
from jaxrc.sets import Box, Simplex
from tests.oracles import all_signs, assert_covers, enumerated, normal

pytestmark = pytest.mark.as_shipped
X = normal(11, 3) + 0.5
LO, HI = np.array([-1, 0.5, -3]), np.array([2, 1, -1])


def lp(order, radius=1.0):
    return lambda s, x: radius * np.linalg.norm(s @ x, order, axis=1)


def rkhs(gram, radius=1.0):
    return lambda s, x: radius * np.sqrt(np.einsum("ki,ij,kj->k", s, gram(x), s))


def box(s, x):
    return np.maximum(LO * (s @ x), HI * (s @ x)).sum(1)


CASES = {
    "finite": (Finite(), lambda s, x: (s @ x).max(1)),
    "symmetrized finite": (symmetrize(Finite()), lp(np.inf)),
    "l1": (Linear(2.0, 1), lp(np.inf, 2)),
    "l2": (Linear(), lp(2)),
    "l1.05": (Linear(norm=1.05), lp(21)),
    "linf": (Linear(norm=np.inf), lp(1)),
    "intercept": (Linear(0.5, intercept=3.0), lambda s, x: lp(2, 0.5)(s, x) + 3 * abs(s.sum(1))),
    "box": (Linear(weights=Box(LO, HI)), box),
    "symmetrized box": (
        symmetrize(Linear(weights=Box(LO, HI))),
        lambda s, x: np.maximum(box(s, x), box(-s, x)),
    ),
    "simplex": (Linear(weights=Simplex(3.0)), lambda s, x: 3 * (s @ x).max(1)),
    "rbf": (Kernel("rbf", 2.0, 0.7), rkhs(lambda x: np.exp(-0.7 * cdist(x, x, "sqeuclidean")), 2)),
    "laplacian": (Kernel("laplacian"), rkhs(lambda x: np.exp(-cdist(x, x, "cityblock") / 3))),
    "polynomial": (
        Kernel("polynomial", degree=2, coef0=2.0),
        rkhs(lambda x: (x @ x.T / 3 + 2) ** 2),
    ),
    "linear kernel": (Kernel("linear"), lp(2)),
    "function of rows": (
        Kernel(lambda a, b: 1 / (1 + jnp.sum((a - b) ** 2))),
        rkhs(lambda x: 1 / (1 + cdist(x, x, "sqeuclidean"))),
    ),
    "function of tables": (Kernel(lambda a, b: (a @ b.T) ** 2), rkhs(lambda x: (x @ x.T) ** 2)),
}
each_case = pytest.mark.parametrize(("cls", "supremum"), CASES.values(), ids=CASES)


@pytest.mark.parametrize("name", ["finite", "l1", "intercept", "symmetrized box", "rbf"])
@pytest.mark.parametrize("signs", ["hadamard", "iid"])
def test_many_draws_agree_with_enumeration(name, signs):
    cls, supremum = CASES[name]
    truth = enumerated(lambda s: supremum(s, X), len(X))
    found = jaxrc.estimate(cls, X, key=1, draws=2**15, signs=signs)
    assert (found.kind, found.signs) == ("unbiased", signs)
    assert found.stderr < truth / 100
    assert_covers(found, truth)


@each_case
def test_single_suprema_ranges_and_closed_forms(cls, supremum):
    signs = all_signs(len(X))
    expected = supremum(signs, X) / len(X)
    np.testing.assert_allclose(jaxrc.suprema(cls, X, signs), expected, rtol=1e-9, atol=1e-12)
    bounds = jaxrc.bounds.closed_forms(cls, X)
    assert expected.mean() <= min(bounds.values()) < 5 * expected.mean()
    # The supremum for the weight 1 on one example is that example's greatest score.
    scores = bind(cls, X, None, key=0).score_range()
    np.testing.assert_allclose(scores.hi, supremum(np.eye(len(X)), X), rtol=1e-9)
    np.testing.assert_allclose(-scores.lo, supremum(-np.eye(len(X)), X), rtol=1e-9)


def spelled_mean(cls, x, supremum, **options):
    """The plain estimate, and the same from the very signs that it used."""
    job = Job.of(bind(cls, x, None, key=3), control=False, **options)
    signs = job.sampler.plan.signs(job.sampler.key, 0, job.blocks).spell()[..., : len(x)]
    signs = np.asarray(signs, np.float64).reshape(-1, len(x))
    return job.run().value, (supremum(signs, x) + supremum(-signs, x)).mean() / 2 / len(x)


@pytest.mark.parametrize("name", ["finite", "l2", "l1.05", "rbf"])
@pytest.mark.parametrize("signs", ["hadamard", "iid"])
def test_ragged_tiles_of_rows_columns_and_blocks(name, signs, small_tiles):
    cls, supremum = CASES[name]
    x = normal(601, 75).astype(np.float32) / 8
    found, expected = spelled_mean(cls, x, supremum, draws=1100, signs=signs)
    assert found == pytest.approx(expected, rel=3e-6)


def test_a_box_follows_its_columns_through_the_tiles(small_tiles):
    x, half = normal(40, 75), np.linspace(0, 2, 75)
    cls = Linear(weights=Box(-half, half))
    found, expected = spelled_mean(cls, x, lambda s, x: abs(s @ x) @ half, draws=2048, signs="auto")
    assert found == pytest.approx(expected, rel=3e-6)


@pytest.mark.parametrize("signs", ["exhaustive", "hadamard"])
def test_a_simplex_over_several_outputs_keeps_the_rows_offsets(signs):
    x, cls = X[:4] + 5, Linear(weights=Simplex(), outputs=2)
    truth = np.einsum("kic,id->kcd", all_signs(8).reshape(-1, 4, 2), x).max((1, 2)).mean() / 4
    assert_covers(jaxrc.estimate(cls, x, key=0, signs=signs), truth)
    assert jaxrc.bounds.closed_forms(cls, x)["massart"] > truth


@pytest.mark.parametrize("order", [1, 1.01])
def test_the_closed_form_stays_tight_near_the_l1_ball(order):
    rng = np.random.default_rng(0)
    x, signs = rng.standard_normal((200, 100)), rng.choice([-1.0, 1.0], (2000, 200))
    truth = np.linalg.norm(signs @ x / 200, np.inf if order == 1 else 101, axis=1).mean()
    bounds = jaxrc.bounds.closed_forms(jaxrc.Linear(norm=order), x)
    assert truth < bounds["khintchine"] == min(bounds.values()) < 1.2 * truth
