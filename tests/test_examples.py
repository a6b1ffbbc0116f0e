import math
import runpy

import numpy as np
import pytest

from tests.oracles import ROOT


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_two_points(run):
    found = run("two_points")
    assert (found["exact"].value, found["jensen"]) == pytest.approx((0.5, math.sqrt(0.5)))
    assert found["suprema"].tolist() == [1, 0, 0, 1]


def test_more_features(run):
    found = run("more_features")["found"]
    bounds = [point["max_norm"] for point in found.bounds]
    assert bounds[0] < bounds[1] < bounds[2]
    assert found.estimates[2].value == pytest.approx(math.sqrt(256 / 500), rel=0.01)


def test_critical_radius(run):
    slopes = run("critical_radius")["slopes"]
    assert slopes["complexity"] == pytest.approx(-0.5, abs=0.03)
    assert -1 < slopes["critical radius"] < -0.7


def test_tree_depth(run):
    found = run("tree_depth")
    values = [each.value for each in found["trees"].values()]
    assert values == sorted(values)
    assert values[0] < found["stumps"].value < values[2] < values[-1] == pytest.approx(1)


@pytest.mark.nnx
def test_certify_convolutions(run):
    found = run("certify_convolutions")
    assert found["found"].lower.value < found["found"].upper.value < 4 * found["found"].lower.value
    assert 0 < found["certificate"].gap < 0.3


def test_margin_certificate(run):
    found = run("margin_certificate")
    assert 0.02 < found["held_out"].risk_bound < found["found"].risk_bound < 0.06


def test_train_optax(run):
    errors = run("train_optax")["errors"]
    assert errors["tangent penalty"] < 0.5 * min(errors["weight decay"], errors["nothing"])


@pytest.mark.nnx
def test_train_flax(run):
    found = run("train_flax")
    assert found["error"] < 0.15
    assert not found["model"].layers[2].deterministic
    assert len(found["found"].details) == 4


def test_train_batch_norm(run):
    errors = run("train_batch_norm")["errors"]
    assert errors["tangent penalty"] < 0.14 < 0.3 < errors["nothing"]


def test_train_equinox(run):
    found = run("train_equinox")
    assert found["error"] < 0.3
    assert max(np.linalg.norm(layer.weight) for layer in found["model"].layers) == pytest.approx(
        5, 0.01
    )
