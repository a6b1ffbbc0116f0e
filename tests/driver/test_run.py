import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Linear, estimate, run
from tests.oracles import normal

X = normal(100, 6)
LONG = {"key": 0, "draws": 2**15, "signs": "iid"}


def interrupt(found, share):
    raise KeyboardInterrupt


def test_with_draws_alone_it_is_estimate():
    assert run(Finite(), X, **LONG) == estimate(Finite(), X, **LONG)


def test_it_stops_at_the_first_limit():
    found = run(Finite(), X, key=0, rtol=2e-4)
    assert 1.3e-4 < found.stderr / found.value <= 2e-4
    assert run(Finite(), X, key=0, atol=found.stderr * 1.001).draws == found.draws
    capped = run(Finite(), X, key=0, rtol=1e-5, draws=5000)
    assert 5000 <= capped.draws < 5200
    assert "a limit came first" in capped.notes[0]
    assert run(Finite(), X, key=0, seconds=1e-6).blocks >= 32


def test_a_target_below_rounding_ends():
    found = run(Linear(), np.eye(64), key=0, rtol=1e-12)
    assert found.value == pytest.approx(1 / 8)
    assert "rounding" in found.notes[0]


def test_enumeration_ignores_the_limits():
    assert run(Finite(), X[:12], key=0, seconds=1e-9, rtol=0.5) == estimate(Finite(), X[:12], key=0)


def test_history_and_progress(capsys):
    history, shares = [], []
    found = run(
        Finite(), X, history=history, progress=lambda _, share: shares.append(share), **LONG
    )
    assert history[-1] == found
    assert found.value == pytest.approx(estimate(Finite(), X, **LONG).value, rel=1e-6)
    assert history[5].value == pytest.approx(
        estimate(Finite(), X, **LONG | {"draws": history[5].draws}).value, rel=1e-6
    )
    assert 0 < shares[0] < shares[-1] < 1
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "options", [{"rtol": 0}, {"seconds": -1}, {"atol": np.nan}, {"shard": "all"}]
)
def test_bad_limits_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        run(Finite(), X, key=0, **options)


def test_it_refuses_to_be_traced():
    with pytest.raises(ValueError, match=r"jaxrc\.estimate"):
        jax.jit(lambda x: run(Finite(), x, key=0))(X)


def test_an_interrupted_run_keeps_its_work_and_resumes_to_the_same_result(tmp_path):
    path, options = tmp_path / "run.json", {"key": 0, "rtol": 3e-4}
    with pytest.raises(jaxrc.Interrupted) as caught:
        run(Finite(), X, checkpoint=path, progress=interrupt, **options)
    done = caught.value.estimate.blocks
    assert json.loads(path.read_text())["state"]["blocks"] == done
    seen = []
    found = run(
        Finite(), X, checkpoint=path, progress=lambda e, _: seen.append(e.blocks), **options
    )
    assert seen[0] == done
    assert found == run(Finite(), X, **options) == run(Finite(), X, checkpoint=path, **options)
    assert list(tmp_path.iterdir()) == [path]


def test_part_of_an_enumeration_is_no_estimate():
    with pytest.raises(jaxrc.Interrupted) as caught:
        run(Finite(), X[:27], key=0, signs="exhaustive", progress=interrupt)
    assert caught.value.estimate is None


def test_a_checkpoint_of_format_1_can_be_extended(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("format-1.json"), tmp_path))
    x, seen = np.arange(200.0).reshape(50, 4) % 7, []
    options = {"key": 3, "draws": 5000, "signs": "iid"}
    found = run(
        Linear(2.0), x, checkpoint=path, progress=lambda e, _: seen.append(e.draws), **options
    )
    assert seen[0] == 2001
    assert found.value == pytest.approx(estimate(Linear(2.0), x, **options).value, rel=1e-6)


def scaled_kernel(factor):
    return jaxrc.Kernel(lambda a, b: factor * a @ b)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X + (np.arange(100) == 99)[:, None]}, "different data"),
        ({"mask": np.arange(100) > 0}, "different data"),
        ({"cls": scaled_kernel(2.0)}, "different class"),
        ({"cls": Linear()}, "different class"),
        ({"key": 1}, "different key"),
        ({"signs": "iid"}, "different signs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_checkpoint_is_refused_and_left_alone(tmp_path, change, message):
    options = {
        "cls": scaled_kernel(1.0),
        "x": X,
        "key": 0,
        "draws": 64,
        "checkpoint": tmp_path / "c",
    }
    run(**options)
    before = options["checkpoint"].read_bytes()
    with pytest.raises(ValueError, match=message):
        run(**options | change)
    assert options["checkpoint"].read_bytes() == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: b"", "damaged"),
        (lambda text: b"\xff\x00a,b", "not a jaxrc checkpoint"),
        (lambda text: text.replace(b'"blocks":64', b'"blocks":32'), "checksum"),
        (lambda text: text.replace(b'checkpoint":2', b'checkpoint":9'), "format 9"),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_left_alone(tmp_path, spoil, message):
    path = tmp_path / "c"
    run(Finite(), X, key=0, checkpoint=path)
    path.write_bytes(before := spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        run(Finite(), X, key=0, checkpoint=path)
    assert path.read_bytes() == before


def test_a_checkpoint_that_cannot_be_written_fails_before_the_work(tmp_path):
    with pytest.raises(ValueError, match="cannot be written"):
        run(Finite(), X, key=0, draws=10**11, checkpoint=tmp_path / "no" / "c")
