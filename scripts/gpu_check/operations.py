"""Profiles one warm call of the slowest workload, and lists the operations that take longest.

    python -m gpu_check.operations FOLDER SUITE [--rehearse]

The timeline goes to profile.json.gz, which Perfetto and chrome://tracing open.
"""

import collections
import gzip
import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

import jax
import msgspec

from gpu_check.steps import MOST_BYTES
from jaxrc._core.device import profile, using
from jaxrc.bench.report import Report
from jaxrc.bench.suite import Suite, Workload
from jaxrc.bench.workloads import make_data, ours

SHOWN = 25


def slowest(report: Path, suite: Path) -> Workload:
    """The workload with the longest warm call, or the suite's first if none was timed."""
    results = (
        msgspec.json.decode(report.read_bytes(), type=Report).results if report.exists() else []
    )
    if results:
        return max(results, key=lambda result: result.timings[0].seconds).workload
    return msgspec.toml.decode(suite.read_bytes(), type=Suite).workloads[0]


def durations(data: jax.profiler.ProfileData, on_card: bool) -> dict[str, list[float]]:
    """The seconds of each call of each kernel or copy on the card, or of each CPU operation."""
    found = collections.defaultdict(list)
    for plane in data.planes:
        for line in plane.lines:
            # A card's other lines show the same time again, by operation and by program.
            if on_card and not ("GPU" in plane.name and line.name.startswith("Stream")):
                continue
            for event in line.events:
                with warnings.catch_warnings(action="ignore"):  # of a type within jaxlib
                    stats = dict(event.stats)
                holds_others = event.name.startswith(("while", "call", "cond", "end:"))
                if on_card or ("hlo_op" in stats and not holds_others):
                    name = f"{stats.get('hlo_module', '')} {event.name}".strip()
                    found[name].append(event.duration_ns / 1e9)
    return found


def shortened(timeline: bytes, label: str) -> bytes:
    """The compressed timeline with a label, and without its later events if it is too large."""
    whole = json.loads(gzip.decompress(timeline)) | {"otherData": {"workload": label}}
    events = sorted(whole["traceEvents"], key=lambda event: event.get("ts", 0))[:200_000]
    while True:
        packed = gzip.compress(json.dumps(whole | {"traceEvents": events}).encode(), 3)
        if len(packed) <= MOST_BYTES:
            return packed
        del events[len(events) // 2 :]


def main(folder: Path, suite: Path) -> int:
    workload = slowest(folder / "bench.json", suite)
    print(f"{workload.name}, with {workload.draws:,} draws")
    call = ours(workload, make_data(workload))
    call(0, workload.draws)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            start = time.perf_counter()
            call(1, workload.draws)
            seconds = time.perf_counter() - start
        data = jax.profiler.ProfileData.from_file(str(next(Path(scratch).rglob("*.xplane.pb"))))
        found = durations(data, jax.default_backend() != "cpu")
        busy = sum(map(sum, found.values()))
        print(f"{'ms':>10}{'share':>8}{'calls':>9}  program and operation")
        for name, times in sorted(found.items(), key=lambda item: -sum(item[1]))[:SHOWN]:
            print(f"{sum(times) * 1e3:10.2f}{sum(times) / busy:8.1%}{len(times):9,}  {name[:150]}")
        timeline = next(Path(scratch).rglob("*.trace.json.gz")).read_bytes()
    (folder / "profile.json.gz").write_bytes(shortened(timeline, workload.name))
    if not found:
        held = {plane.name: [line.name for line in plane.lines][:8] for plane in data.planes}
        print(f"{held}\nthe profiler saw no operations; on a card it needs CUPTI")
        return 1
    print(f"{workload.name}: {busy * 1e3:,.1f} ms of operations in {seconds * 1e3:,.1f} ms")
    return 0


if __name__ == "__main__":
    sizes = profile()
    if "--rehearse" in sys.argv:
        from gpu_check.stand_in import H100 as sizes
    with using(sizes):
        sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
