import copy
import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

import jaxrc
from jaxrc import losses
from jaxrc._core.errors import InputError
from jaxrc._lipschitz import lipschitz
from jaxrc.losses import Loss

S = np.array([-2.5, -0.2, 0.1, 0.4, 3.0])
Y = np.array([1.0, -1.0, 1.0, -1.0, 1.0])
LINE = (-np.inf, np.inf)

# The loss, its values, and its constant on [−2, 3] for the labels ±1 and on the whole line.
CATALOGUE = {
    "squared": (losses.squared(), (S - Y) ** 2, 8, np.inf),
    "absolute": (losses.absolute(), np.abs(S - Y), 1, 1),
    "huber": (losses.huber(1.3), special.huber(1.3, S - Y), 1.3, 1.3),
    "hinge": (losses.hinge(), np.maximum(0, 1 - S * Y), 1, 1),
    "logistic": (losses.logistic(), np.logaddexp(0, -S * Y), special.expit(3), 1),
    "exponential": (losses.exponential(), np.exp(-S * Y), np.exp(3), np.inf),
    "ramp": (losses.ramp(0.3), np.clip(1 - S * Y / 0.3, 0, 1), 1 / 0.3, 1 / 0.3),
    "margin": (losses.margin(), S * Y, 1, 1),
    "clip": (losses.clip(hi=1), np.minimum(S, 1), 1, 1),
    "scale": (losses.scale(-0.1), -0.1 * S, 0.1, 0.1),
    "constant": (losses.constant(2), 2 + 0 * S, 0, 0),
    "clipped squared": (losses.clip(0, 4) @ losses.squared(), np.minimum((S - Y) ** 2, 4), 4, 4),
    "function after": (jnp.tanh @ losses.margin(), np.tanh(S * Y), 1, 1),
    "function before": (losses.hinge() @ (lambda s: 2 * s), np.maximum(0, 1 - 2 * S * Y), 2, 2),
    "margin taken once": (losses.margin().then(losses.hinge()), np.maximum(0, 1 - S * Y), 1, 1),
}


@pytest.mark.parametrize(("loss", "values", "near", "far"), CATALOGUE.values(), ids=CATALOGUE)
def test_values_and_constants(loss, values, near, far):
    np.testing.assert_allclose(loss(S, Y), values, rtol=1e-5)
    assert near <= lipschitz(loss, (-2, 3), Y).proved <= 1.01 * near
    everywhere = lipschitz(loss, LINE, Y)
    assert far <= everywhere.proved <= 1.01 * far
    assert everywhere.unbounded == (far == np.inf)


MARGIN_LOSSES = [
    losses.hinge(),
    losses.clip(0, 9) @ losses.hinge() @ jnp.positive,
    Loss(optax.losses.hinge_loss),
]


@pytest.mark.parametrize("loss", MARGIN_LOSSES, ids=repr)
def test_binary_labels_are_mapped_or_refused(loss):
    for labels in (Y, Y > 0, (Y > 0).astype(np.uint8)):
        np.testing.assert_allclose(loss(S, labels), np.maximum(0, 1 - S * Y), rtol=1e-6)
        np.testing.assert_array_equal(loss.constants(S + 4, S + 5, labels).constants, Y < 0)
    traced = jax.jit(lambda y: (loss(S, y), loss.constants(S, S + 1, y).constants))
    for labels in ([-1.0, 0, 1, 1, 1], [1.0, 2, 1, 2, 1], [0.5, 1, 1, 1, 1]):
        for call in (
            partial(loss, S),
            partial(loss.constants, S, S),
            partial(lipschitz, loss, LINE),
        ):
            with pytest.raises(InputError, match="all in"):
                call(labels)
        assert np.isnan(traced(np.array(labels))).all()
    with pytest.raises(InputError, match="needs labels"):
        loss(S)


def test_plain_functions_get_a_label_only_if_they_take_one():
    huber = Loss(partial(optax.losses.huber_loss, delta=2.0))
    np.testing.assert_allclose(huber(S, Y), special.huber(2, S - Y), rtol=1e-6)
    np.testing.assert_allclose(huber(S), special.huber(2, S), rtol=1e-6)
    np.testing.assert_allclose(Loss(jax.nn.leaky_relu)(S, Y), np.maximum(S, S / 100), rtol=1e-6)
    np.testing.assert_allclose(Loss(jnp.subtract)(S, Y), S - Y, rtol=1e-6)


def test_a_loss_sees_one_example_at_a_time():
    loss = Loss(lambda s, y: jnp.mean((s - y) ** 2))
    np.testing.assert_allclose(loss(np.stack([S, -S]), Y), (np.stack([S, -S]) - Y) ** 2, rtol=1e-6)


def test_new_parameters_do_not_recompile():
    traces = []

    @jax.jit
    def evaluate(loss):
        traces.append(loss.name)
        return loss(0.1, 1.0)

    for rho in (0.5, 0.7, 2):
        assert evaluate(losses.ramp(rho)) == pytest.approx(1 - 0.1 / rho)
        evaluate(losses.hinge())
        evaluate(Loss(optax.losses.hinge_loss))
    assert traces == ["ramp", "hinge", "hinge_loss"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: losses.ramp(0),
        lambda: losses.huber(np.inf),
        lambda: losses.scale(np.nan),
        lambda: losses.scale("2"),
        lambda: losses.constant([1, 2]),
        lambda: losses.clip(1, 0),
        lambda: Loss(3),
        lambda: Loss(losses.hinge),
        lambda: Loss(jnp.abs, lipschitz=-1),
        lambda: losses.softmax_cross_entropy() @ losses.hinge(),
    ],
)
def test_bad_parameters_are_refused(make):
    with pytest.raises(InputError):
        make()


VECTOR = {
    "cross-entropy": (
        losses.softmax_cross_entropy(),
        lambda s: special.logsumexp(s, axis=-1) - s[..., 1],
    ),
    "margin": (losses.multiclass_margin(), lambda s: s[..., 1] - s[..., [0, 2]].max(axis=-1)),
    "ramp": (
        losses.ramp(0.5) @ losses.multiclass_margin(),
        lambda s: np.clip(1 - 2 * (s[..., 1] - s[..., [0, 2]].max(axis=-1)), 0, 1),
    ),
}


@pytest.mark.parametrize(("loss", "reference"), VECTOR.values(), ids=VECTOR)
def test_vector_losses(loss, reference):
    rng = np.random.default_rng(0)
    scores = np.clip(rng.uniform(-3, 4, (4000, 3)), -2, 3)
    values = reference(scores)
    np.testing.assert_allclose(loss(scores, 1), values, atol=1e-5)
    steps = 1e-7 * np.eye(3)
    gradients = (reference(scores[:, None] + steps) - values[:, None]) / 1e-7
    tied = scores[:, 0] == scores[:, 2]
    steepest = np.linalg.norm(gradients[~tied], axis=1).max()
    arguments = np.array([-2.0]), np.array([3.0]), np.array([1])
    bound = jax.jit(lambda loss, *rest: loss.constants(*rest, classes=3))
    for found in (loss.constants(*arguments, classes=3), bound(loss, *arguments)):
        assert steepest - 1e-6 <= found.constants[0] <= 1.01 * steepest
        assert values.min() - 1e-3 <= found.lo[0] <= values.min()
        assert values.max() <= found.hi[0] <= values.max() + 1e-3
    for label in (3, -1, 0.5):
        with pytest.raises(InputError, match="whole numbers"):
            loss(scores[0], label)
    assert np.isnan(jax.jit(loss.__call__)(scores[0], 3))
    assert np.isnan(bound(loss, *arguments[:2], np.array([3])).constants[0])


COPIED = [
    *(entry[0] for name, entry in (CATALOGUE | VECTOR).items() if name != "function before"),
    *map(Loss, (jnp.multiply, jnp.square, jnp.sinc, jax.nn.relu, jax.nn.softplus)),
    *map(Loss, (optax.losses.hinge_loss, optax.losses.huber_loss)),
    losses.margin().then(losses.margin()),
]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_losses_and_their_classes_can_be_copied(clone):
    for loss in COPIED:
        scores, labels = (S, 1) if loss.is_vector else (S, Y)
        np.testing.assert_array_equal(clone(loss)(scores, labels), loss(scores, labels))
        for transform in (jaxrc.compose, jaxrc.contract):
            cls = jaxrc.symmetrize(transform(loss, jaxrc.Linear(2.0)))
            assert jax.tree.flatten(clone(cls)) == jax.tree.flatten(cls)


R, LABELS = S - Y, (Y > 0).astype(float)
OPTAX = {
    "hinge_loss": np.maximum(0, 1 - S * Y),
    "perceptron_loss": np.maximum(0, -S * Y),
    "sparsemax_loss": np.where(S * Y < -1, -S * Y, np.maximum(1 - S * Y, 0) ** 2 / 4),
    "huber_loss": special.huber(1, R),
    "l2_loss": R**2 / 2,
    "squared_error": R**2,
    "log_cosh": np.log(np.cosh(R)),
    "sigmoid_binary_cross_entropy": np.logaddexp(0, -S * Y),
    "sigmoid_focal_loss": special.expit(-S * Y) ** 2 * np.logaddexp(0, -S * Y),
}


@pytest.mark.filterwarnings("ignore:The function .* is deprecated")
@pytest.mark.parametrize("name", [n for n, f in vars(optax.losses).items() if callable(f)])
def test_every_optax_loss_is_right_or_refused(name):
    fn = getattr(optax.losses, name)
    if name in OPTAX:
        labels = LABELS if name.startswith("sigmoid") else Y
        np.testing.assert_allclose(Loss(fn)(S, labels), OPTAX[name], rtol=1e-4, atol=1e-7)
        return
    for form in (fn, partial(fn), lambda s, y: fn(s, y)):
        with pytest.raises(InputError, match=r"vector of|one real number|other examples"):
            Loss(form)


def test_the_cures_for_optax_vector_losses_give_its_values():
    scores, labels = np.random.default_rng(0).normal(size=(9, 3)), np.arange(9) % 3
    for name in ("hinge_loss", "perceptron_loss"):
        fn = getattr(optax.losses, f"multiclass_{name}")
        with pytest.raises(InputError, match="use ") as refusal:
            Loss(fn)
        cure = eval(str(refusal.value).partition("use ")[2])
        with jax.default_matmul_precision("highest"):  # optax picks a class's score by a product
            np.testing.assert_allclose(cure(scores, labels), fn(scores, labels), atol=1e-6)
