import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

from jaxrc import losses
from jaxrc._core.errors import InputError
from jaxrc.losses import Loss

RNG = np.random.default_rng(0)
N = 600
SIZE = 10 ** RNG.uniform(-4, 0.7, N)
LO, HI = (
    np.float32(end * SIZE).astype(float) for end in np.sort(RNG.uniform(-1, 1, (2, N)), axis=0)
)
BINARY = RNG.integers(0, 2, N)
REAL = np.float32(RNG.normal(size=N) * SIZE).astype(float)
COUNTS = RNG.poisson(20, N)


def sign(y):
    return 2 * y - 1


# The loss, labels, its value and slope, and the excess allowed in percent: concrete, then traced.
CASES = {
    "squared": (losses.squared(), REAL, lambda s, y: (s - y) ** 2, lambda s, y: 2 * (s - y), 1, 1),
    "huber": (
        losses.huber(0.5),
        REAL,
        lambda s, y: special.huber(0.5, s - y),
        lambda s, y: np.clip(s - y, -0.5, 0.5),
        1,
        2,
    ),
    "logistic": (
        losses.logistic(),
        BINARY,
        lambda s, y: np.logaddexp(0, -sign(y) * s),
        lambda s, y: special.expit(-sign(y) * s),
        1,
        4,
    ),
    "exponential": (
        losses.scale(3) @ losses.exponential(),
        BINARY,
        lambda s, y: 3 * np.exp(-sign(y) * s),
        lambda s, y: 3 * np.exp(-sign(y) * s),
        1,
        4,
    ),
    "no label": (Loss(lambda s: s**3), None, lambda s, y: s**3, lambda s, y: 3 * s**2, 1, 2),
    "pinball": (
        Loss(lambda s, y: jnp.where(s > y, 0.1 * (s - y), 0.9 * (y - s))),
        REAL,
        lambda s, y: np.maximum(0.1 * (s - y), 0.9 * (y - s)),
        lambda s, y: np.where(s > y, 0.1, 0.9),
        1,
        1,
    ),
    "optax": (
        Loss(optax.losses.sigmoid_binary_cross_entropy),
        BINARY,
        lambda s, y: np.logaddexp(0, s) - y * s,
        lambda s, y: special.expit(s) - y,
        1,
        15,
    ),
    "poisson": (
        Loss(lambda s, y: jnp.exp(s) - y * s),
        COUNTS,
        lambda s, y: np.exp(s) - y * s,
        lambda s, y: np.exp(s) - y,
        5,
        40,
    ),
    "label intervals": (
        Loss(lambda s, y: jnp.abs(s) * (2 + jnp.sin(y))),
        REAL,
        lambda s, y: np.abs(s) * (2 + np.sin(y)),
        lambda s, y: 2 + np.sin(y) + 0 * s,
        10,
        30,
    ),
}


@pytest.mark.parametrize("mode", ["few", "table", "jit"])
@pytest.mark.parametrize("case", CASES)
def test_constants_are_sound_and_close(case, mode):
    loss, labels, value, slope, *percent = CASES[case]
    n = 9 if mode == "few" else N
    lo, hi, labels = LO[:n], HI[:n], None if labels is None else labels[:n]
    found = (jax.jit(Loss.constants) if mode == "jit" else Loss.constants)(loss, lo, hi, labels)
    scores = np.linspace(lo, hi, 201)
    truth, values = np.abs(slope(scores, labels)).max(axis=0), value(scores, labels)
    assert found.evidence == "proved"
    assert np.all(found.constants >= truth * (1 - 1e-12))
    assert np.quantile(found.constants / truth, 0.98) <= 1 + percent[mode == "jit"] / 100
    assert np.all((found.lo <= values + 1e-14) & (values - 1e-14 <= found.hi))
    assert np.median((found.hi - found.lo) / np.abs(values).max(axis=0)) < 2


def test_a_constant_is_zero_where_the_loss_is_flat():
    lo = np.repeat([-9.0, -0.1, 0.6], 50)
    for find in (Loss.constants, jax.jit(Loss.constants)):
        found = find(losses.ramp(0.5), lo, lo + 0.3, np.ones(150))
        np.testing.assert_allclose(found.constants, np.repeat([0, 2, 0], 50), rtol=1e-5)
        assert (found.lo.min(), found.hi.max()) == pytest.approx((0, 1), abs=1e-6)


def test_a_spike_inside_one_cell_of_the_table():
    lo = np.linspace(0, 90, 100)
    spike = Loss(lambda s: jnp.exp(-(((s - 61.7) / 1e-4) ** 2)))
    found, truth = spike.constants(lo, lo + 10), 1e4 * np.sqrt(2 / np.e)
    inside = (lo < 61.7) & (lo + 10 > 61.7)
    assert np.all((truth <= found.constants[inside]) & (found.constants[inside] < 1.01 * truth))
    assert found.constants[~inside].max() < 1e-9


def test_a_jump_matters_only_inside_a_range():
    step = Loss(lambda s: s + (s > 0.3))
    lo = np.repeat([-1.0, 0.3000001], 50)
    np.testing.assert_array_equal(step.constants(lo, lo + 1.2999999).constants, 1)
    with pytest.raises(InputError, match=r"jump of 1 at s = 0\.3"):
        step.constants(lo, lo + 2)
    traced = jax.jit(step.constants)(np.array([-1.0, 0.0]), np.array([0.0, 1.0])).constants
    np.testing.assert_allclose(traced, [1, np.inf], rtol=1e-5)


@pytest.mark.parametrize("n", [3, N])
def test_unbounded_ranges(n):
    lo, hi = np.full(n, -np.inf), np.full(n, np.inf)
    np.testing.assert_allclose(losses.huber(2).constants(lo, hi, REAL[:n]).constants, 2, rtol=1e-3)
    with pytest.raises(InputError, match="unbounded range"):
        losses.squared().constants(lo, hi, REAL[:n])


def test_declared_constants():
    lo, hi, truth = np.zeros(2), np.array([0.5, 1.0]), 1 / np.cos(1) ** 2
    found = Loss(jnp.tan).constants(lo, hi)
    assert (found.evidence, "tan" in found.reason) == ("sampled", True)
    assert found.constants.max() == pytest.approx(truth, rel=1e-3)

    declared = losses.scale(2) @ Loss(jnp.tan, lipschitz=truth)
    for found in (declared.constants(lo, hi), jax.jit(declared.constants)(lo, hi)):
        assert found.evidence == "declared"
        np.testing.assert_allclose(found.constants, 2 * truth, rtol=1e-5)
    with pytest.raises(InputError, match="declare a constant"):
        jax.jit(Loss(jnp.tan).constants)(lo, hi)

    for wrong in (Loss(jnp.tan, lipschitz=3.4), losses.clip(0, 1) @ Loss(jnp.exp, lipschitz=2.7)):
        with pytest.raises(InputError, match=r"wrong: .* between the scores 0\.99\d* and"):
            wrong.constants(lo, hi)
    proved = Loss(lambda s: (1e9 + 0.1 * s) - 1e9, lipschitz=0.1).constants(lo, hi)
    assert proved.evidence == "proved"


def test_under_vmap_and_grad():
    def total(radius, rho):
        return losses.ramp(rho).constants(-radius * SIZE, radius * SIZE, BINARY).constants.mean()

    found = jax.jit(jax.vmap(total))(np.array([1.0, np.nan, 1.0]), np.array([0.5, 0.5, -1.0]))
    np.testing.assert_allclose(found, [2, np.nan, np.nan], rtol=1e-5)
    assert jax.jit(jax.grad(lambda r: r * total(r, 0.5)))(1.0) == pytest.approx(2, rel=1e-5)


def test_concrete_arguments_are_checked_inside_a_trace():
    @jax.jit
    def scaled(x):
        found = losses.logistic().constants(LO, HI, BINARY)
        assert found.check.sampled <= found.check.proved
        return x * found.constants

    truth = special.expit(np.where(BINARY, -LO, HI))
    np.testing.assert_allclose(scaled(1.0), truth, rtol=0.01)


@pytest.mark.parametrize(
    "arguments", [(HI, LO, REAL), (LO, HI, REAL[:5]), (LO, HI, REAL * np.nan), ([], [], [])]
)
def test_bad_ranges_are_refused(arguments):
    with pytest.raises(InputError):
        losses.squared().constants(*arguments)
