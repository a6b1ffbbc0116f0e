"""The linearisation of a model, against its Jacobian written out in float64 NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Tangent, estimate, losses
from jaxrc._core.device import profile, using
from jaxrc.sets import Around, Ball, Box, Frozen, PerLeaf, RowBall, Simplex, SpectralBall
from tests.oracles import PARAMS, all_signs, jacobian, network, normal, tangent_parts

X = np.float32(normal(5, 3, seed=5))
SIGNS = all_signs(10).reshape(-1, 5, 2)
SUMS = {name: np.tensordot(SIGNS, part, 2) for name, part in jacobian(PARAMS, X).items()}
FLAT = np.hstack([part.reshape(len(SIGNS), -1) for part in SUMS.values()])
DEFAULT = sum(tangent_parts(PARAMS, X, SIGNS).values())
CONSTRAINTS = {
    "default": (None, 5 * DEFAULT),
    "one ball": (Ball(2.0, 1), 2 * abs(FLAT).max(1)),
    "a tree": (
        {"b": Box(-1, 3), "v": Simplex(2.0), "w": SpectralBall(0.5)},
        np.maximum(-SUMS["b"], 3 * SUMS["b"]).sum(1)
        + 2 * SUMS["v"].max((1, 2))
        + np.linalg.norm(SUMS["w"], "nuc", (1, 2)) / 2,
    ),
    "frozen leaves": (
        PerLeaf(lambda path, leaf: RowBall(3.0) if path == "w" else Frozen()),
        3 * np.linalg.norm(SUMS["w"], axis=2).sum(1),
    ),
}


@pytest.mark.parametrize(("constraint", "suprema"), CONSTRAINTS.values(), ids=CONSTRAINTS)
def test_it_equals_the_explicit_jacobian_by_enumeration(constraint, suprema):
    cls = Tangent(network, PARAMS, constraint)
    found = estimate(cls, X, key=0)
    assert (found.kind, found.signs) == ("unbiased", "exhaustive")
    assert found.value == pytest.approx(suprema.mean() / 5, rel=1e-5)
    if isinstance(constraint, dict):  # σ and −σ differ
        np.testing.assert_allclose(jaxrc.suprema(cls, X, SIGNS), suprema / 5, rtol=1e-4)


def test_rows_in_pieces_with_the_range_and_the_closed_form():
    x, signs = np.float32(normal(203, 3)), np.sign(normal(9, 203, 2))
    cls, parts = Tangent(network, PARAMS), jacobian(PARAMS, x)
    squares = {k: np.sum(PARAMS[k] ** 2) * (parts[k] ** 2).reshape(406, -1).sum(1) for k in parts}
    with using(dataclasses.replace(profile(), tile=2**8)):
        found, bounds = jaxrc.suprema(cls, x, signs), jaxrc.bounds.closed_forms(cls, x)
        figures = estimate(jaxrc.contract(losses.scale(1.0), cls), x, key=0, draws=1).details
    np.testing.assert_allclose(found, sum(tangent_parts(PARAMS, x, signs).values()), rtol=1e-5)
    assert bounds == pytest.approx({"jensen": sum(s.sum() ** 0.5 for s in squares.values()) / 203})
    assert 1 <= figures["score_max"] / sum(map(np.sqrt, squares.values())).max() < 1.001


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_the_default_is_the_linear_class_of_this_norm_at_any_scale(size):
    x, options = normal(40, 2), {"key": 0, "draws": 64, "signs": "iid"}
    cls = Tangent(lambda w, x: x @ w, (np.array([3.0, 4.0]) * size).astype("f"))
    found, linear = (
        estimate(cls, x.astype("f"), **options),
        estimate(jaxrc.Linear(5), x, **options),
    )
    assert (found.value / size, found.stderr / size) == pytest.approx(
        (linear.value, linear.stderr), 1e-4
    )


def test_ascent_reaches_the_exact_suprema_through_a_custom_backward_pass():
    @jax.custom_vjp
    def sine(z):
        return jnp.sin(z)

    sine.defvjp(lambda z: (jnp.sin(z), z), lambda z, back: (back * jnp.cos(z),))
    w, signs = np.float32([1, 2, 2]), all_signs(5)[:2]
    cls = jaxrc.compose(
        losses.scale(1.0), Tangent(lambda w, x: sine(x @ w), w), jaxrc.Ascent(20, 1)
    )
    exact = 3 * np.linalg.norm(signs * np.cos(X @ w) @ X, axis=1) / 5
    np.testing.assert_allclose(jaxrc.suprema(cls, X, signs), exact, rtol=1e-3)


def test_tokens_and_convolutions():
    def apply(params, tokens):
        return jnp.sin(jax.lax.conv(params[0][tokens].mT, params[1], (1,), "SAME")).max((1, 2))

    params = [np.float32(normal(7, 2)), np.float32(normal(3, 2, 3, seed=1))]
    tokens, signs = np.random.default_rng(0).integers(7, size=(40, 4)), np.sign(normal(3, 40))
    parts = zip(params, jax.jit(jax.jacrev(apply))(params, tokens), strict=True)
    exact = sum(
        np.linalg.norm(w) * np.linalg.norm(signs @ j.reshape(40, -1), axis=1) for w, j in parts
    )
    np.testing.assert_allclose(
        jaxrc.suprema(Tangent(apply, params), tokens, signs), exact / 40, rtol=1e-5
    )


def test_a_certificate_needs_the_callers_word_and_full_precision():
    x, y = np.float32(normal(8, 3)), np.sign(normal(8, seed=1))
    options = {"key": 0, "loss_range": (0, 1)}

    def loss_class(dtype):
        cls = Tangent(lambda w, x: jnp.tanh((x @ w).astype(dtype)), jnp.ones(3))
        return jaxrc.compose(losses.ramp(), jaxrc.symmetrize(cls))

    with pytest.raises(jaxrc.InputError, match=r"linearised was fitted.*chosen_without_sample"):
        jaxrc.certify(loss_class("float32"), x, y, **options)
    with pytest.raises(jaxrc.InputError, match=r"cannot back a certificate.*half precision"):
        jaxrc.certify(loss_class("bfloat16"), x, y, **options, chosen_without_sample=True)


def test_a_checkpoint_knows_the_parameters_and_the_constraint(tmp_path):
    def run(params, lo):
        cls = Tangent(network, params, PerLeaf(Box(lo, lo + 1)))
        return jaxrc.run(cls, X, key=0, checkpoint=tmp_path / "run.json").value

    assert run(PARAMS, 0) == run(dict(PARAMS), 0)
    for other in [(PARAMS | {"b": 2 * PARAMS["b"]}, 0), (PARAMS, 1)]:
        with pytest.raises(jaxrc.InputError, match="checkpoint"):
            run(*other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PARAMS, network), "apply must be a function"),
        ((network, PARAMS, Frozen()), "every parameter is frozen"),
        ((network, PARAMS, Around(PARAMS, Ball())), "leave Around out"),
        ((network, PARAMS | {"v": np.nan * PARAMS["v"]}), "NaN or infinity in 'v'"),
        ((lambda w, x: network(w, x)[..., None], PARAMS), "scores of shape"),
        ((lambda w, x: network(w, x).argmax(1), PARAMS), "have no gradient"),
        ((lambda w, x: jnp.sqrt(x @ w), np.ones(3, "f"), Ball(1, 1)), "gradient is not finite"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(jaxrc.InputError, match=message):
        estimate(Tangent(*arguments), X, key=0)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_under_jit_the_error_bar_follows_the_scale(scale):
    cls, x = jaxrc.Tangent(lambda w, x: x @ w, jnp.ones(2)), np.float32(normal(40, 2))
    error = jax.jit(lambda x: jaxrc.estimate(cls, x, key=0).stderr)
    assert float(error(scale * x)) / scale == pytest.approx(float(error(x)), rel=1e-3)
