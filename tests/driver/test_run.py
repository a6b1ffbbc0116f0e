import json
import pickle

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
    done = pickle.loads(pickle.dumps(caught.value)).estimate.blocks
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


@pytest.mark.parametrize(
    ("first", "then", "blocks"),
    [(64, 4096, 32), (1, 4096, 32), (2**13, 64, 64), (2**13, 2**14, 128)],
)
def test_a_finished_run_of_any_length_goes_on(first, then, blocks, tmp_path):
    x, path = np.random.default_rng(0).standard_normal((100, 3)), tmp_path / "run.json"
    jaxrc.run(jaxrc.Finite(), x, key=0, draws=first, checkpoint=path)
    found = jaxrc.run(jaxrc.Finite(), x, key=0, draws=then, checkpoint=path)
    whole = jaxrc.estimate(jaxrc.Finite(), x, key=0, draws=max(first, then))
    assert (found.value, found.blocks) == (pytest.approx(whole.value), blocks)


def test_a_short_run_is_kept_until_a_longer_one_has_passed_it(tmp_path, monkeypatch):
    x, path = np.random.default_rng(0).standard_normal((100, 3)), tmp_path / "run.json"
    jaxrc.run(jaxrc.Finite(), x, key=0, draws=64, checkpoint=path)
    saved = path.read_bytes()
    monkeypatch.setattr("jaxrc._driver.workers.Workers.work", lambda _, *span: interrupt(*span))
    with pytest.raises(jaxrc.Interrupted):
        jaxrc.run(jaxrc.Finite(), x, key=0, rtol=1e-3, checkpoint=path)
    assert path.read_bytes() == saved
