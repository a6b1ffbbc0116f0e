"""What `jaxrc bench` keeps when a run goes wrong, with a stand-in for its workers."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jaxrc.cli import main


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    python, worker = tmp_path / "python", Path(__file__).with_name("fake_worker.py")
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{worker}" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.chdir(tmp_path)

    def run(peers, flags="", workloads="a", backends="cpu"):
        entry = '[[workloads]]\nname = "{}"\nclass = "finite"\nrows = 9\ndraws = 8\n'
        Path("suite.toml").write_text("".join(map(entry.format, workloads.split())))
        flags += f" --config suite.toml --output out.json --backends {backends} --peers {peers}"
        status = main(["bench", *flags.split()])
        return status, json.loads(Path("out.json").read_bytes()), capsys.readouterr()

    return run


def timed(report):
    return [" ".join(t["name"] for t in result["timings"]) for result in report["results"]]


def left_running():
    command = ["ps", "-o", "stat=", "-p", ",".join(Path("pids").read_text().split())]
    states = subprocess.run(command, capture_output=True, text=True).stdout.split()
    return [state for state in states if not state.startswith("Z")]


def test_peers_that_raise_crash_or_hang_cost_only_their_own_timings(bench):
    status, saved, shown = bench("m:first,m:raises,m:crashes,m:hangs,m:last", "--time-limit 1")
    assert (status, timed(saved), saved["unmeasured"]) == (2, ["jaxrc first last"], {})
    causes = {"raises": "RESOURCE_EXHAUSTED", "crashes": "Killed", "hangs": "--time-limit of 1 s"}
    for peer, cause in causes.items():
        assert cause in saved["failures"][f"cpu: a: {peer}"]
        assert cause in shown.out
    assert not left_running()


def test_the_next_workload_runs_after_jaxrc_fails(bench):
    status, saved, shown = bench("m:good", workloads="broken b")
    assert (status, timed(saved)) == (2, ["jaxrc good"])
    assert list(saved["failures"]) == ["cpu: broken: jaxrc"]
    assert "timing cpu: b (2 of 2)" in shown.err


def test_a_wrong_value_outranks_a_failure(bench):
    assert bench("m:wrong,m:raises")[0] == 1


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_each_timing_is_saved_at_once_and_kept_after_a_signal(bench, name):
    status, saved, shown = bench(f"m:good,m:{name}", "--time-limit 20", "a b")
    assert (status, timed(saved)) == (128 + getattr(signal, name), ["jaxrc good"])
    assert saved["interrupted"]
    assert "1.00×" in shown.out
    assert not left_running()


def test_the_budget_names_what_is_left(bench):
    status, saved, shown = bench("m:good,m:hangs,m:last", "--budget 1.5", "a b")
    assert (status, timed(saved), saved["failures"]) == (0, ["jaxrc good"], {})
    assert "cpu: a was not measured beside hangs, last\ncpu: b was not measured\n" in shown.out
    assert not left_running()


def test_a_gpu_that_fails_is_not_called_missing(bench, monkeypatch):
    log = "OSError: no libcuda\n  a frame\nRuntimeError: unknown backend\nFor simplicity, JAX has"
    monkeypatch.setenv("GPU_LOG", log)
    status, saved, shown = bench("m:good", backends="gpu,cpu")
    assert (status, timed(saved), list(saved["devices"])) == (2, ["jaxrc good"], ["cpu"])
    assert "gpu failed: OSError: no libcuda; RuntimeError: unknown backend" in shown.out
    assert "missing" not in shown.out


def test_a_cpu_peer_keeps_its_timing_for_the_gpu(bench):
    status, saved, shown = bench("m:cpu_only", backends="cpu,gpu")
    assert (status, [result["speedup"] for result in saved["results"]]) == (0, [1, 4])
    assert "against the first" in shown.out
    assert "device" not in saved  # to ask JAX for one would take most of a card from the workers
    assert timed(bench("m:cpu_only", backends="gpu")[1]) == ["jaxrc"]
