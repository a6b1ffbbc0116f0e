import json

import jax
import msgspec
import numpy as np
import pytest

from benchmarks import adam, peers
from jaxrc._core.device import Profile, using
from jaxrc.bench import worker
from jaxrc.bench.baseline import tuned_numpy
from jaxrc.bench.models import MODELS
from jaxrc.bench.report import Device, Request, Result, Timing
from jaxrc.bench.suite import Suite, Workload
from jaxrc.bench.workloads import make_data, ours
from jaxrc.cli import main
from tests.oracles import ROOT

TINY = """
seconds = 0.01
peers = ["jaxrc.bench.baseline:tuned_numpy", "absent.module:peer", "mine:noisy"]
[[workloads]]
name = "tiny"
class = "linear"
norm = inf
rows = 50
columns = 4
draws = 2048
"""


@pytest.mark.parametrize(
    "options",
    [{"cls": "finite"}, {"cls": "linear"}, {"cls": "linear", "norm": 1}, {"cls": "kernel"}],
    ids=str,
)
def test_every_contender_computes_the_same_value(options):
    workload = Workload(
        name="", rows=4100 if options["cls"] == "finite" else 50, columns=4, draws=2048, **options
    )
    x = make_data(workload)
    value, stderr = ours(workload, x)(0, 2048)
    for peer in (tuned_numpy, peers.numpy_reduced, peers.jax_rademacher):
        other, error = peer(workload, x, "cpu")(0, 2048)
        assert abs(other - value) < 4 * np.hypot(stderr, error) < value / 5


def test_the_ratio_is_of_variance_times_seconds():
    workload = Workload(name="", cls="finite", rows=1, draws=100)
    device = Device(name="", flops_per_second=10, bytes_per_second=10)
    own = Timing(
        name="jaxrc", draws=100, runs=1, seconds=2, value=1, variance=1e-4, flops=5, table_bytes=2
    )
    peer = Timing(name="peer", draws=10, runs=1, seconds=3, value=1.1, variance=2e-3)
    found = Result.of(workload, "cpu", device, [own, peer])
    assert (found.speedup, found.per_draw, found.share_of_limit) == pytest.approx((30, 15, 0.25))
    assert found.agree
    peer.value = 2
    assert not Result.of(workload, "cpu", device, [own, peer]).agree
    peer.rounding = 1
    assert Result.of(workload, "cpu", device, [own, peer]).agree


def test_a_gpu_peer_gets_batches_from_its_memory_and_a_cpu_peer_is_not_run():
    workload = Workload(name="", cls="finite", rows=4, draws=1)
    assert [p(workload, None, "gpu") for p in (tuned_numpy, peers.ml4t)] == [None, None]
    for memory, batch in ((2**32, 2**14), (2**35, 2**17), (2**40, 2**18)):
        with using(Profile.of(memory)):
            assert peers.card_batch(4096) == batch


def test_a_peer_whose_launches_cost_most_is_not_held_to_few_draws(monkeypatch):
    monkeypatch.setattr(worker, "_seconds", lambda call: (call(), None))
    draws = worker._affordable_draws(lambda _, n: 0.01 + n / 1e9, 2**40, Request("gpu"))
    assert 1 / 6 < draws / 1e9 < 1 / 3


def test_a_suite_runs_saves_draws_and_compares(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "suite.toml").write_text(TINY)
    (tmp_path / "mine.py").write_text("noisy = lambda *_: lambda *_: (print(end='.') or 1, 1e999)")
    assert main(["bench", "--config", "suite.toml", "--output", "a.json", "--plot", "a.png"]) == 2
    text, saved = capsys.readouterr().out, json.loads((tmp_path / "a.json").read_text("utf-8"))
    assert "peer is missing" in text
    assert "noisy failed: ValueError: a value or its standard error is not finite" in text
    assert ("gpu: missing" in text) == (jax.default_backend() == "cpu")
    assert saved["results"][0]["agree"]
    assert {"jax", "numpy", "python"} <= saved["versions"].keys()
    saved["results"][0]["timings"][0]["seconds"] *= 4
    (tmp_path / "b.json").write_text(json.dumps(saved))
    assert main(["bench", "--compare", "a.json", "b.json"]) == 0
    assert "0.25×" in capsys.readouterr().out


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("bench-*.toml")), ids=lambda path: path.stem
)
def test_every_suite_is_valid_and_its_first_workload_runs(path):
    first, *_ = workloads = msgspec.toml.decode(path.read_bytes(), type=Suite).workloads
    assert len({workload.name for workload in workloads}) == len(workloads)
    value, stderr = ours(first, make_data(first))(0, 64)
    assert 0 < stderr < value / 5


@pytest.mark.parametrize(
    "path", sorted((ROOT / "benchmarks").glob("results/*.json")), ids=lambda path: path.stem
)
def test_saved_results_still_open(path, capsys):
    assert main(["bench", "--compare", str(path), str(path)]) == 0
    assert "1.00×" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["black_box", "ramp", "convolution", "attention"])
def test_pytorch_climbs_the_same_models(name):
    pytest.importorskip("torch")
    workload = Workload(name="", cls=name, rows=5, columns=16, hidden=(2, 3), radius=3, draws=1)
    x, signs = make_data(workload), np.float32([[1, -1, -1, 1, 1], [1, 1, -1, 1, -1]])
    starts = adam.random_starts(workload, np.random.default_rng(0), 2)
    with jax.default_matmul_precision("highest"):
        ours = np.vecdot(jax.jit(jax.vmap(MODELS[name], (0, None)))(starts, x), signs)
    np.testing.assert_allclose(
        adam.torch_climb(workload, x, "cpu", 1)(starts, signs, 0.1), ours, 1e-4
    )
