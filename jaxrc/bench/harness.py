"""Runs a suite on each back end, and keeps what it has whatever becomes of the rest."""

import dataclasses
import datetime
import importlib.metadata
import math
import os
import platform
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxrc import __version__
from jaxrc._core.errors import InputError
from jaxrc.bench.process import ask as _ask
from jaxrc.bench.report import OWN, Device, Report, Request, Result, Timing, short_name
from jaxrc.bench.suite import Suite, Workload

_PACKAGES = ("jax", "jaxlib", "numpy", "torch", "ml4t-diagnostic")


def run_suite(
    suite: Suite,
    backends: Sequence[str],
    seed: int,
    announce: Callable[[str], None],
    save: Callable[[Report], None] = lambda report: None,
) -> Report:
    """Measure every workload on each of `backends` ("cpu", "gpu") that is present.

    `save` gets the report whenever it grows. The end of the budget, or an interrupt, cuts it short.
    """
    deadline, report = time.monotonic() + (suite.budget or math.inf), _blank_report()
    report.unmeasured = {
        f"{backend}: {workload.name}": [OWN, *suite.peers]
        for backend in backends
        for workload in suite.workloads
    }
    try:
        for backend in dict.fromkeys(backends):
            _Run(suite, backend, seed, deadline, report, announce, save).measure_all()
    except TimeoutError:
        announce("the time budget is spent")
    except KeyboardInterrupt:
        if not (report.results or report.failures):
            raise
        report.interrupted = True
    return report


@dataclasses.dataclass
class _Run:
    """One back end's part of a report."""

    suite: Suite
    backend: str
    seed: int
    deadline: float
    report: Report
    announce: Callable[[str], None]
    save: Callable[[Report], None]

    def measure_all(self) -> None:
        try:
            with _ask(Request(backend=self.backend), self.suite.time_limit, self.deadline) as read:
                device = self.report.devices[self.backend] = read(Device | None)
        except InputError as error:
            return self.fail(self.backend, error)
        if device and self.backend == "cpu":
            device.name = _processor()
        for number, workload in enumerate(self.suite.workloads, 1):
            row = f"{self.backend}: {workload.name}"
            if device:
                self.announce(f"timing {row} ({number} of {len(self.suite.workloads)})")
                self.measure(workload, device, row)
            self.report.unmeasured.pop(row, None)

    def measure(self, workload: Workload, device: Device, row: str) -> None:
        """A contender that fails takes its worker with it, so those after it get a new one."""
        waiting = self.report.unmeasured[row] = [OWN, *self.suite.peers]
        request = Request(self.backend, workload, waiting, self.suite.seconds, self.seed)
        timings, place = list[Timing](), len(self.report.results)
        while waiting:
            try:
                with _ask(request, self.suite.time_limit, self.deadline) as read:
                    while waiting:
                        timing = read(Timing | None) or self.on_cpu(workload, waiting[0])
                        del waiting[0]
                        if timing:
                            timings.append(timing)
                            result = Result.of(workload, self.backend, device, timings)
                            self.report.results[place:] = [result]
                            self.save(self.report)
            except InputError as error:
                self.fail(f"{row}: {short_name(waiting.pop(0))}", error)
                if not timings:  # there is nothing to compare the peers with
                    return

    def on_cpu(self, workload: Workload, peer: str) -> Timing | None:
        """A peer that has no use for a GPU keeps the timing that it has from the CPU's run."""
        earlier = (r for r in self.report.results if (r.backend, r.workload) == ("cpu", workload))
        return next((t for r in earlier for t in r.timings if t.name == short_name(peer)), None)

    def fail(self, what: str, error: InputError) -> None:
        self.report.failures[what] = str(error)
        self.announce(f"{what} failed: {error}")
        self.save(self.report)


def _blank_report() -> Report:
    machine = {"processor": _processor(), "cores": str(os.cpu_count()), "system": platform.system()}
    installed = {found.name: found.version for found in importlib.metadata.distributions()}
    versions = {name: installed[name] for name in _PACKAGES if name in installed}
    return Report(
        date=datetime.date.today().isoformat(),
        machine=machine,
        versions={"python": platform.python_version(), "jaxrc": __version__, **versions},
        devices={},
        results=[],
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
