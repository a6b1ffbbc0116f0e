"""Each step's command, and what its results come to. This needs only the standard library."""

import json
import os
import sys
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SUITE = ROOT / "configs" / "bench-gpu.toml"
MOST_BYTES = 15 * 2**20  # of one file, so that the folder is easy to bring back
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
TESTS = (
    "tests/core/test_device.py",
    "tests/data/test_precision.py",
    "tests/signs/test_operators.py",
    "tests/classes/exact/test_kernel.py",
    "tests/classes/exact/test_stumps.py",
    "tests/classes/exact/test_controls.py",
    "tests/data/test_sources.py",
    "tests/ascent/test_step.py",
    "tests/driver/test_run.py",
)


class Check(NamedTuple):
    """Where results and temporary files go, and whether a CPU stands in for the card."""

    folder: Path
    scratch: Path
    rehearse: bool


def last_line(check: Check, log: str) -> tuple[bool, str]:
    return True, log.strip().rpartition("\n")[2].strip("= ")[:200]


class Step(NamedTuple):
    """Its share of the time; its command, given some seconds; and a verdict, given its log."""

    share: int
    command: Callable[[Check, float], list[str]]
    finding: Callable[[Check, str], tuple[bool, str]] = last_line


def machine(rehearse: bool) -> list[str]:
    return _module("machine", rehearse)


def values(check: Check, seconds: float) -> list[str]:
    return _module("values", check.rehearse, time.time() + seconds)


def bench(check: Check, seconds: float) -> list[str]:
    budget = max(int(seconds) - 5, 1)  # its clock starts after its imports
    flags = ["--config", str(_suite(check)), "--backends", "cpu" if check.rehearse else "gpu"]
    flags += [
        "--budget",
        str(budget),
        "--output",
        str(check.folder / "bench.json"),
    ]
    return [sys.executable, "-m", "jaxrc", "bench", *flags]


def bench_finding(check: Check, log: str) -> tuple[bool, str]:
    """The budget may leave workloads out, but those that are timed must have their peers."""
    if not (path := check.folder / "bench.json").exists():
        return False, last_line(check, log)[1]
    report = json.loads(path.read_bytes())
    results = report["results"]
    faults = [f"{what} failed: {cause}" for what, cause in report["failures"].items()]
    faults += [f"{r['workload']['name']}: the values differ" for r in results if not r["agree"]]
    faults += {
        f"a peer is missing: {t['missing']}"
        for r in results
        for t in r["timings"]
        if "missing" in t
    }
    lines = [f"{len(results)} workloads timed, {len(report['unmeasured'])} left for lack of time"]
    for result in results:
        ratio = f", {result['speedup']:,.2f}× the fastest peer" if result["speedup"] else ""
        lines.append(
            f"{result['workload']['name']}: {result['draws_per_second']:,.0f} draws/s{ratio}"
        )
    return bool(results) and not faults, "\n    ".join(lines + [fault[:300] for fault in faults])


def tests(check: Check, seconds: float) -> list[str]:
    flags = [
        "-p",
        "xdist.plugin",
        "-n",
        str(min(CORES, 14)),
        "--dist=worksteal",
        "-v",
        "--tb=short",
    ]
    flags += ["-p", "no:cacheprovider", "--durations=10", f"--basetemp={check.scratch / 'tests'}"]
    chosen = ["--h100", TESTS[0]] if check.rehearse else TESTS
    return [sys.executable, "-m", "pytest", *flags, *chosen]


def profile(check: Check, seconds: float) -> list[str]:
    return _module("operations", check.rehearse, check.folder, _suite(check))


STEPS = {
    "values": Step(90, values),
    "bench": Step(220, bench, bench_finding),
    "tests": Step(95, tests),
    "profile": Step(55, profile),
}
# In a rehearsal the values are no smaller, and there are fewer cores to compile them.
REHEARSAL_SHARES = {"values": 240, "bench": 115, "tests": 75, "profile": 30}


def _module(name: str, rehearse: bool, *arguments: object) -> list[str]:
    flags = ["--rehearse"] * rehearse
    return [sys.executable, "-m", f"gpu_check.{name}", *map(str, arguments), *flags]


def _suite(check: Check) -> Path:
    """The card's suite. A rehearsal takes a few of its workloads, made small."""
    if not check.rehearse:
        return SUITE
    suite = tomllib.loads(SUITE.read_text("utf-8"))
    first = {workload["class"]: workload for workload in reversed(suite["workloads"])}
    peers = [f"gpu_check.stand_in:{peer.partition(':')[2]}" for peer in suite["peers"]]
    lines = [f"peers = {json.dumps(peers)}", "seconds = 0.05"]
    for cls in ("finite", "kernel", "mlp"):
        small = {"name": f"rehearsal, {cls}", "rows": 64, "columns": 64, "draws": 4096}
        small |= {"hidden": [4], "draws": 8} if "hidden" in first[cls] else {}
        lines += [
            "[[workloads]]",
            *(f"{k} = {json.dumps(v)}" for k, v in (first[cls] | small).items()),
        ]
    (path := check.scratch / "rehearsal.toml").write_text("\n".join(lines), "utf-8")
    return path
