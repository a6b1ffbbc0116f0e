"""scripts/check_gpu.sh, as far as it can be tested without a card."""

import importlib
import os
import subprocess
import sys
import tomllib

import jax
import numpy as np
import pytest

import jaxrc
from tests.oracles import ROOT

FAKE_STEPS = """
import sys
from gpu_check import __main__ as check, steps
def step(share, script):
    return steps.Step(share, lambda *_: ["sh", "-c", script])
check.SECONDS, check.GRACE, check.machine = 30, 0.1, lambda _: ["true"]
steps.REHEARSAL_SHARES.clear()
steps.STEPS.update(
    values=step(1, "trap '' INT; echo begun; sleep 60"),
    bench=step(20, "echo 3 wrong; exit 1"),
    tests=steps.Step(20, lambda *_: ["no-such-program"]),
    profile=step(20, "echo fine"),
)
sys.exit(check.main())
"""
KERNELS = """planes {
  name: "/device:GPU:0"
  lines { name: "Stream #13(Compute)" events { metadata_id: 1 duration_ps: 2000000000 } }
  lines { name: "XLA Ops" events { metadata_id: 1 duration_ps: 2000000000 } }
  event_metadata { key: 1 value { id: 1 name: "gemm" } }
}"""


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return lambda name: importlib.import_module(f"gpu_check.{name}")


def test_without_a_gpu_it_says_so_and_fails(tmp_path):
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    env = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([ROOT / "scripts" / "check_gpu.sh", "out"], cwd=tmp_path, env=env)
    assert done.returncode == 2
    assert "No GPU that works" in (summary := (tmp_path / "out" / "summary.txt").read_text())
    assert "sees no GPU" in summary or "cuda" in summary


def test_no_step_can_stop_the_next(tmp_path):
    (tmp_path / "bench.json").write_text("from an earlier run")
    command = [sys.executable, "-c", FAKE_STEPS, tmp_path, "--rehearse"]
    assert subprocess.run(command, cwd=ROOT / "scripts").returncode == 1
    rows = (tmp_path / "summary.txt").read_text().splitlines()[-4:]
    assert [row[9:21].strip() for row in rows] == ["OUT OF TIME", "FAILED", "FAILED", "ok"]
    assert rows[0].endswith("begun")
    assert all(file.read_text().startswith("REHEARSAL") for file in tmp_path.iterdir())


def test_every_class_and_transform_is_compared(module):
    public = {name: getattr(jaxrc, name) for name in jaxrc.__all__}
    wanted = {
        n for n, v in public.items() if getattr(v, "__module__", "").startswith("jaxrc.classes")
    }
    assert {"Finite", "union"} < wanted
    assert wanted <= {name.partition(",")[0] for name in module("values").cases()}


def test_the_tolerance_catches_tf32_and_nan(module):
    values = module("values")
    rounded = ((values.X.view("u4") + 0x1000) & 0xFFFFE000).view("f4")
    exact, rough = ((values.SIGNS @ x).max(1).mean() for x in (values.X, rounded))
    found = [values.verdict(exact, v, values.EXACT)[0] for v in (exact, rough, np.float32("nan"))]
    assert found == [True, False, False]


def test_a_cards_kernels_are_counted_once(module):
    data = jax.profiler.ProfileData.from_text_proto(KERNELS)
    assert module("operations").durations(data, on_card=True) == {"gemm": [0.002]}


def test_the_tests_exist_and_the_suite_holds_the_usual_workloads(module):
    def workloads(name):
        suite = tomllib.loads((ROOT / "configs" / f"bench-{name}.toml").read_text("utf-8"))
        return [workload | {"target": None} for workload in suite["workloads"]]

    assert all((ROOT / path).is_file() for path in module("steps").TESTS)
    assert not [w for w in workloads("standard") + workloads("ascent") if w not in workloads("gpu")]
