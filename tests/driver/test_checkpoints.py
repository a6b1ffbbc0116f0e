import functools
import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Kernel, Linear, Parametric, compose, contract, estimate, losses, run
from jaxrc._driver import checkpoint, format1
from jaxrc._driver.identity import digest
from jaxrc.sets import Ball, Box, Frozen, PerLeaf
from tests.driver import jobs
from tests.driver.jobs import QUICK, X, Y


def stored(name, version, folder):
    """A copy of a stored checkpoint, and the value and error that its run gave."""
    source = Path(__file__).with_name(f"format-{version}")
    expected = json.loads((source / "expected.json").read_text())[name]
    return Path(shutil.copy(source / f"{name}.json", folder)), *expected


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", jobs.JOBS)
def test_a_stored_checkpoint_opens_whole(name, version, tmp_path):
    path, value, stderr = stored(name, version, tmp_path)
    found = jobs.run(name, path)
    if (name, version) == ("black-box", 1) and found.value != pytest.approx(value, rel=1e-9):
        # The search has changed, so nothing can tie these moments to the user's function.
        assert "made again" in found.notes[-1]
        assert found.value >= 0.99 * value
    elif name == "contracted":  # the bound passes half the loss's range, and is cut down to that
        state = json.loads(path.read_text())["state"]
        assert sum(state["moments"]["value"][1:3]) * state["unit"] == pytest.approx(value, rel=1e-9)
        assert found.value <= 0.5
        assert list(tmp_path.iterdir()) == [path]
    else:
        assert (found.value, found.stderr) == pytest.approx((value, stderr), rel=1e-9)
        assert list(tmp_path.iterdir()) == [path]
    assert json.loads(path.read_text())["jaxrc_checkpoint"] == checkpoint.FORMAT


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["streamed", "intercept", "fitted-control"])
def test_it_goes_on_with_the_rows_stored_another_way(name, version, tmp_path):
    path, *_ = stored(name, version, tmp_path)
    cls, x, options = jobs.JOBS[name]
    more, seen = options | {"draws": 2 * options["draws"]}, []
    other = jobs.stream() if x is X else X
    found = jobs.run(name, path, other, progress=lambda e, _: seen.append(e.draws), **more)
    expected = estimate(cls, X, key=3, **more)
    assert (found.value, found.stderr) == pytest.approx((expected.value, expected.stderr), 1e-3)
    assert found.value == pytest.approx(expected.value, rel=2e-6)
    # Format 1 cannot show how a slope and an intercept shared its unit.
    assert options["draws"] in seen or (name, version) == ("intercept", 1)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["finite", "fitted-control"])
def test_stored_draws_join_new_ones_that_have_a_better_control(
    name, version, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxrc.classes._exact.linear.LONG_SUMS", 0)
    cls, _, options = jobs.JOBS[name]
    more, found, seen = options | {"draws": 2 * options["draws"]}, [], []
    for x in (X, jobs.stream()):
        path, _, stderr = stored(name, version, tmp_path)
        found.append(jobs.run(name, path, x, progress=lambda e, _: seen.append(e.draws), **more))
    expected = estimate(cls, X, key=3, **more)
    assert seen.count(options["draws"]) == 2
    assert found[0].value == pytest.approx(found[1].value, rel=2e-6)
    assert abs(found[0].value - expected.value) < 3 * found[0].stderr < 3 * stderr


@pytest.mark.parametrize("name", ["own-kernel", "black-box"])
def test_format_1_never_lends_its_values_to_another_function(name, tmp_path, monkeypatch):
    path, *_ = stored(name, 1, tmp_path)
    before = path.read_bytes()
    monkeypatch.setattr(jobs.STATE, "gamma", 0.55)
    assert jobs.run(name, path).value == pytest.approx(jobs.run(name, None).value, rel=1e-6)
    kept = Path(f"{path}.format1")
    assert name == "black-box" or kept.read_bytes() == before
    with pytest.raises(ValueError, match="different class"):
        run(Finite(), X, Y, key=3, checkpoint=stored("streamed", 1, tmp_path)[0])


@pytest.mark.parametrize("name", jobs.PLACED)
def test_format_2_without_a_digest_of_the_sets_serves_only_its_own_box(name, tmp_path):
    path, value, stderr = stored(name, 2, tmp_path)
    wrap, options = jobs.PLACED[name]
    options = options | {"key": 3, "checkpoint": path}
    with pytest.raises(ValueError, match="different class"):
        run(wrap(Linear(weights=Box(1, 2))), X, Y, **options)
    found = run(wrap(Linear(weights=Box(0, 1))), X, Y, **options)
    assert (found.value, found.stderr) == pytest.approx((value, stderr), rel=1e-9)


def test_the_type_of_a_number_makes_no_other_class(tmp_path):
    def found(number):
        cls = jaxrc.union(Linear(number), Linear(weights=Box(0, number * np.ones(X.shape[1]))))
        return run(cls, X, key=0, draws=64, checkpoint=tmp_path / "run.json").value

    assert found(jnp.array(0.3)) == pytest.approx(found(0.1 * 3))


def test_format_1_still_knows_every_built_in_class():
    saved = json.loads(Path(__file__).with_name("format-1").joinpath("classes.json").read_text())
    found = [digest(format1._describe(cls, [])) for cls in jobs.every_built_in()]
    assert found == saved


def embedded(scale):
    features = jax.jit(functools.partial(jnp.matmul, scale * jnp.eye(4, 4).at[0, 1].set(scale)))
    return Kernel(lambda a, b: features(a) @ features(b))


def box(apply=lambda w, x: x @ w[0] + w[1], bias=0.0, radius=1.0):
    budgets = PerLeaf(lambda path, leaf: Ball(radius) if leaf.ndim else Frozen())
    return Parametric(apply, lambda key: (jnp.zeros(4), jnp.float32(bias)), budgets, QUICK)


def weighted(rare):
    return contract(lambda s, y: jnp.where(y == Y[0], rare, 1.0) * jnp.abs(s - y), Linear())


CHANGES = {
    "data": ({}, {"x": X + (np.arange(100) == 99)[:, None]}),
    "data ": ({}, {"mask": np.arange(100) > 0}),
    "key": ({}, {"key": 1}),
    "signs": ({}, {"signs": "iid"}),
}
OTHERS = {
    "another class": (Finite(), Linear(norm=1)),
    "a radius": (Linear(1.0), Linear(1.001)),
    "a transform": (Finite(), jaxrc.symmetrize(Finite())),
    "where a box lies": tuple(jaxrc.symmetrize(Linear(weights=Box(t, t + 1))) for t in (0, 10)),
    "a named kernel": (Kernel(gamma=1.0), Kernel(gamma=1.0001)),
    "a constant in a nested jit": (embedded(1.0), embedded(1.01)),
    "a loss behind an offset": tuple(
        contract(lambda s, c=c: jnp.tanh(c * s) + 2**20, Linear()) for c in (0.5, 0.6)
    ),
    "a step in a loss": tuple(compose(lambda s, t=t: s > t, Finite()) for t in (0.6, 0.7)),
    "one label's weight": (weighted(2.0), weighted(2.1)),
    "where a loss is clipped": tuple(contract(losses.clip(0, t), Linear()) for t in (25, 30)),
    "a model": (box(), box(lambda w, x: (x @ w[0]).clip(-3) + w[1])),
    "a frozen leaf": (box(), box(bias=0.01)),
    "a budget chosen by a function": (box(), box(radius=1.01)),
}


@pytest.mark.parametrize(
    ("first", "second", "what"),
    [(*pair, what.strip()) for what, pair in CHANGES.items()]
    + [({"cls": a}, {"cls": b}, "class or function") for a, b in OTHERS.values()],
    ids=[*CHANGES, *OTHERS],
)
def test_a_foreign_checkpoint_is_refused_and_left_alone(tmp_path, first, second, what):
    path = tmp_path / "c"
    options = {"cls": Finite(), "x": X, "y": Y, "key": 0, "checkpoint": path}
    options["draws"] = 16 if isinstance(first.get("cls"), Parametric) else 8192
    run(**options | first)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"different {what}"):
        run(**options | second)
    assert path.read_bytes() == before


def test_the_same_function_written_another_way_resumes(tmp_path):
    path, value, _ = stored("own-kernel", 2, tmp_path)
    tables = Kernel(lambda a, b: jnp.exp(-jnp.square(a[:, None] - b[None]) / 2).prod(2))
    assert run(tables, X, Y, key=3, checkpoint=path).value == pytest.approx(value, rel=1e-9)


def test_blocks_with_and_without_a_fitted_control_add_up(tmp_path):
    options = {"key": 0, "signs": "iid", "checkpoint": tmp_path / "c"}
    few, many = (run(Linear(norm=1), X, draws=draws, **options) for draws in (500, 4000))
    truth = estimate(Linear(norm=1), X, key=1, draws=2**18).value
    assert abs(many.value - truth) < 4 * many.stderr < 1.6 * few.stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: b"", "damaged"),
        (lambda text: b"\xff\x00a,b", "not a jaxrc checkpoint"),
        (lambda text: text.replace(b'"blocks":64', b'"blocks":32'), "checksum"),
        (lambda text: text.replace(b'"unit":0.0', b'"unit":0.1'), "checksum"),
        (lambda text: text.replace(b'checkpoint":2', b'checkpoint":9'), "format 9"),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_left_alone(tmp_path, spoil, message):
    path, *_ = stored("finite", 2, tmp_path)
    path.write_bytes(before := spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        jobs.run("finite", path)
    assert path.read_bytes() == before


def test_a_checkpoint_that_cannot_be_written_fails_before_the_work(tmp_path):
    with pytest.raises(ValueError, match="cannot be written"):
        run(Finite(), X, key=0, draws=10**11, checkpoint=tmp_path / "no" / "c")


def test_a_save_that_fails_later_does_not_lose_the_result(tmp_path):
    (folder := tmp_path / "gone").mkdir()

    def remove(found, share):
        shutil.rmtree(folder, ignore_errors=True)

    found = run(Finite(), X, key=0, rtol=3e-4, checkpoint=folder / "c", progress=remove)
    assert found.value == run(Finite(), X, key=0, rtol=3e-4).value
    assert "could not be saved" in found.notes[-1]
