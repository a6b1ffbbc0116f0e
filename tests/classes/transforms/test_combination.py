import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import (
    Finite,
    InputError,
    Linear,
    Stumps,
    add,
    compose,
    contract,
    estimate,
    losses,
    union,
)
from jaxrc.sets import Box, Simplex
from tests.oracles import BestStump, enumerated, finite_complexity, normal, stump_table

X, Y = normal(7, 2), np.array([1, -1, 1, 1, -1, -1, 1])
SHIFTED = Linear(weights=Box(0.5, 1.0))  # not symmetric, so its offset matters
MEMBERS = {
    "unbiased": Stumps(),
    "lower": jaxrc.Learner(BestStump(), classifier=True),
    "upper": contract(losses.clip(-1, 1), Finite()),
    "heuristic": contract(losses.clip(-1, 1), jaxrc.Learner(BestStump(), classifier=True)),
}


@pytest.mark.parametrize(("combine", "join"), [(union, np.maximum), (add, np.add)])
def test_controls_of_members_add_no_bias(combine, join):
    x, cls = normal(14, 3), combine(Linear(), Linear(0.8, norm=np.inf))
    truth = enumerated(lambda s: join(np.linalg.norm(s @ x, axis=1), 0.8 * abs(s @ x).sum(1)), 14)
    found = estimate(cls, x, key=0, signs="hadamard", draws=2**15)
    assert abs(found.value - truth) < 4 * found.stderr < 0.01 * truth


def test_two_constants_are_not_trivial_together():
    zero, one = (compose(losses.constant(c), Stumps()) for c in (0, 1))
    truth = finite_complexity(np.tile([0, 1], (7, 1)))
    assert estimate(union(zero, one), X, key=0).value == pytest.approx(truth)
    assert estimate(add(zero, one), X, key=0).value == 0
    bounds = union(*(contract(losses.constant(c), Stumps()) for c in (0, 1)))
    assert estimate(bounds, X, key=0).value == pytest.approx(1 / (2 * 7**0.5), rel=1e-4)
    assert truth < 1 / (2 * 7**0.5)


def test_an_offset_that_the_members_share_costs_no_digits_or_is_refused():
    x, cls = normal(40, 3), union(Finite(), Linear(weights=Simplex()))
    truth = estimate(Finite(), x, key=0, draws=64).value
    for far in (x + 1e8, jaxrc.Stream([x + 1e8], 40)):
        assert estimate(cls, far, key=0, draws=64).value == pytest.approx(truth, rel=1e-6)
    for far in (np.float32(x + 1e6), x + 1e15):
        with pytest.raises(InputError, match="share an offset"):
            estimate(cls, far, key=0)
    assert np.isnan(jax.jit(lambda x: estimate(cls, x, key=0, draws=64).value)(x + 1e6))


def test_a_union_of_tables_takes_a_stream():
    found = estimate(union(Finite(), jaxrc.symmetrize(Finite())), jaxrc.Stream([X], 7), key=0)
    assert found.value == pytest.approx(finite_complexity(np.hstack([X, -X])), rel=1e-5)


def test_a_union_too_large_for_memory_is_refused_before_any_work():
    x = np.broadcast_to(np.float32(1), (2**24, 2**12))
    for members in ([Finite()] * 64, [Stumps(), Linear()] * 32):
        with pytest.raises(InputError, match="more than this machine has"):
            estimate(union(*members), x, key=0)
    with pytest.raises(InputError, match="1,024 classes in all"):
        union(*[add(*[Linear()] * 64)] * 64)


@pytest.mark.parametrize("count", [2, 5])
def test_a_union_of_bounds_is_a_bound(count):
    """Each member is one function, or nearly, so the further term does all the work."""
    tables = normal(count, 7, seed=count)
    for table in (np.sign(tables), tables):
        lines = [Linear(weights=Box(w, w + 0.01)) for w in table]
        cls = union(*(contract(losses.scale(1), line) for line in lines))
        truth = enumerated(lambda s, t=table: (s @ t.T).max(1) + 0.01 * (s > 0).sum(1), 7)
        found = estimate(cls, np.eye(7), key=0)
        assert found.kind == "upper"
        assert truth <= found.value < 4 * truth


@pytest.mark.parametrize("combine", [union, add])
@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("unbiased", "lower", "lower"),
        ("unbiased", "upper", "upper"),
        ("lower", "upper", "heuristic"),
        ("unbiased", "heuristic", "heuristic"),
    ],
)
def test_the_kind_of_each_mix(combine, first, second, kind):
    assert estimate(combine(MEMBERS[first], MEMBERS[second]), X[:4], key=0).kind == kind


def test_a_loss_goes_to_each_member_of_a_union():
    cls = compose(losses.zero_one(), jaxrc.symmetrize(union(Stumps(), Finite())))
    errors = Y[:, None] * np.hstack([stump_table(X), X, -X]) <= 0
    found = estimate(cls, X, Y, key=0)
    assert (found.value, found.kind) == (pytest.approx(finite_complexity(errors)), "unbiased")
    with pytest.raises(InputError, match="taken the margin"):
        estimate(contract(losses.hinge(), union(cls, Stumps())), X, Y, key=0)


def test_gradients_scales_and_closed_forms():
    def value(radius):
        return estimate(add(Linear(radius), Stumps()), X, key=0).value

    plain = estimate(Linear(), X, key=0).value
    assert jax.grad(value)(2.0) == pytest.approx(plain, rel=1e-5)
    huge = estimate(union(Linear(), Stumps()), 1e200 * X, key=0).value
    assert huge == pytest.approx(1e200 * plain)
    parts = (min(jaxrc.bounds.closed_forms(cls, X).values()) for cls in (Linear(), Stumps()))
    whole = jaxrc.bounds.closed_forms(add(Linear(), Stumps()), X)
    assert whole == {"sum": pytest.approx(sum(parts))}


@pytest.mark.parametrize("combine", [union, add])
def test_what_stops_a_certificate_is_passed_on(combine):
    class Fitted(Finite):
        built_around = "the centre"

    options = {"key": 0, "loss_range": (-9, 9)}
    with pytest.raises(InputError, match="the centre was fitted"):
        jaxrc.certify(combine(Finite(), Fitted()), X, **options)
    with pytest.raises(InputError, match="fixed before the sample"):
        jaxrc.certify(combine(Finite(), jaxrc.localize(Finite(), 9)), X, **options)


@pytest.mark.parametrize("combine", [union, add])
def test_refusals(combine):
    assert combine(SHIFTED) is SHIFTED
    for members, message in [
        ((), "from 1 to 64"),
        ((SHIFTED,) * 65, "from 1 to 64"),
        ((SHIFTED, 3), "expected a function class"),
        ((SHIFTED, jaxrc.Kernel("precomputed")), "share one x"),
        ((SHIFTED, Linear(outputs=2)), "same outputs"),
    ]:
        with pytest.raises(InputError, match=message):
            estimate(combine(*members), X, key=0)
