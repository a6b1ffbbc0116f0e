"""Runs a suite on each back end, in worker processes."""

import datetime
import importlib.metadata
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from jaxrc._core.errors import InputError
from jaxrc.bench.report import Device, Report, Request, Result, Timing
from jaxrc.bench.suite import Suite

_PLATFORMS = {"cpu": "cpu", "gpu": "cuda"}
_PACKAGES = ("jaxrc", "jax", "jaxlib", "numpy", "torch", "ml4t-diagnostic")
# Set on some machines, these hold NumPy to an old, slow kernel, which would flatter jaxrc.
_SLOW_BLAS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def run_suite(
    suite: Suite, backends: Sequence[str], seed: int, announce: Callable[[str], None]
) -> Report:
    """Measure every workload on each of `backends` ("cpu", "gpu") that is present."""
    devices: dict[str, Device | None] = {}
    results = []
    for backend in backends:
        try:
            device = devices[backend] = _ask(Request(backend=backend), Device)
        except InputError:
            if backend == "cpu":
                raise
            devices[backend] = None
            continue
        if backend == "cpu":
            device.name = _processor()
        for workload in suite.workloads:
            announce(f"{backend}: {workload.name}")
            request = Request(
                backend=backend,
                workload=workload,
                peers=suite.peers,
                seconds=suite.seconds,
                seed=seed,
            )
            results.append(Result.of(workload, backend, device, _ask(request, list[Timing])))
    machine = {"processor": _processor(), "cores": str(os.cpu_count()), "system": platform.system()}
    installed = {found.name: found.version for found in importlib.metadata.distributions()}
    versions = {name: installed[name] for name in _PACKAGES if name in installed}
    return Report(
        date=datetime.date.today().isoformat(),
        machine=machine,
        versions={"python": platform.python_version(), **versions},
        devices=devices,
        results=results,
    )


def _ask[T](request: Request, answer: type[T]) -> T:
    env = {name: value for name, value in os.environ.items() if name not in _SLOW_BLAS}
    env |= {
        "JAX_PLATFORMS": _PLATFORMS[request.backend],
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # peers share the GPU
    }
    done = subprocess.run(
        [sys.executable, "-m", "jaxrc.bench.worker"],
        input=msgspec.json.encode(request),
        capture_output=True,
        env=env,
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        subject = request.workload.name if request.workload else request.backend
        raise InputError(f"the benchmark of {subject} failed: {cause or done.returncode}")
    return msgspec.json.decode(done.stdout.splitlines()[-1], type=answer)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
