"""What a benchmark records, which is also its file format, and the figures that follow from it."""

import math
import statistics

import msgspec

from jaxrc.bench.suite import Workload

FORMAT = 1
OWN = "jaxrc"
ANSWER = b"jaxrc bench answer: "  # starts a line of a worker's output that is no log


class Request(msgspec.Struct):
    """What one worker process is to measure: contenders on a workload, or else the device."""

    backend: str
    workload: Workload | None = None
    contenders: list[str] = []
    seconds: float = 1.0
    seed: int = 0


class Device(msgspec.Struct, kw_only=True):
    """A back end's hardware, with its measured limits."""

    name: str
    flops_per_second: float
    bytes_per_second: float


class Timing(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One contender on one workload. `seconds` and `variance` are those of one warm call."""

    name: str
    missing: str | None = None
    draws: int = 0
    runs: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    value: float = 0.0
    variance: float = 0.0
    peak_bytes: int | None = None
    flops: float | None = None
    table_bytes: int | None = None
    rounding: float = 0.0  # the relative bias that a peer's arithmetic may have

    @property
    def cost(self) -> float:
        """Variance × seconds, to which the time to reach any standard error is proportional."""
        return self.variance * self.seconds


class Result(msgspec.Struct, kw_only=True):
    """One workload on one back end. `timings` starts with jaxrc's.

    Attributes:
        speedups: Each peer's time to equal standard error over ours. Searches stop at different
            values, so for them it is the time for a draw.
        speedup: The least of those, which is against the fastest peer.
        per_draw: That peer's time for a draw over ours; the rest of `speedup` is variance.
        share_of_limit: The time that the device's matrix rate or bandwidth allows, over ours.
        agree: Whether every peer's value is within five standard errors of ours, or for a search,
            below it.
    """

    workload: Workload
    backend: str
    timings: list[Timing]
    draws_per_second: float
    speedups: dict[str, float]
    speedup: float | None
    per_draw: float | None
    share_of_limit: float | None
    agree: bool

    @classmethod
    def of(
        cls, workload: Workload, backend: str, device: Device, timings: list[Timing]
    ) -> "Result":
        """Work out the figures."""
        own, *peers = (timing for timing in timings if timing.missing is None)
        rate = own.draws / own.seconds

        def cost(timing: Timing) -> float:
            return timing.seconds / timing.draws if workload.by_ascent else timing.cost

        best = min(peers, key=cost, default=None)
        speedups = {peer.name: cost(peer) / cost(own) for peer in peers if cost(own)}
        share = None
        if own.flops and own.table_bytes:
            limits = own.flops / device.flops_per_second, own.table_bytes / device.bytes_per_second
            share = max(limits) / own.seconds
        return cls(
            workload=workload,
            backend=backend,
            timings=timings,
            draws_per_second=rate,
            speedups=speedups,
            speedup=min(speedups.values(), default=None),
            per_draw=best.seconds / best.draws * rate if best else None,
            share_of_limit=share,
            agree=all(
                _agree(own, p) or (workload.by_ascent and own.value > p.value) for p in peers
            ),
        )


class Report(msgspec.Struct, kw_only=True):
    """A run, or as much of it as was done.

    Attributes:
        devices: None for a back end that the machine lacks.
        failures: The cause, for each back end or contender that failed.
        unmeasured: For each unfinished workload, the contenders that were not reached.
    """

    format: int = FORMAT
    date: str
    machine: dict[str, str]
    versions: dict[str, str]
    devices: dict[str, Device | None]
    results: list[Result]
    failures: dict[str, str] = {}
    unmeasured: dict[str, list[str]] = {}
    interrupted: bool = False

    def geometric_mean(self, backend: str, peer: str) -> float | None:
        """Of the speed-ups over `peer` on one back end."""
        ratios = (r.speedups.get(peer) for r in self.results if r.backend == backend)
        found = [ratio for ratio in ratios if ratio]
        return statistics.geometric_mean(found) if found else None


def short_name(contender: str) -> str:
    """A contender's name without its module."""
    return contender.rpartition(":")[2]


def _agree(own: Timing, peer: Timing) -> bool:
    error = math.sqrt(own.variance / own.runs + peer.variance / peer.runs)
    return abs(own.value - peer.value) <= 5 * error + (1e-6 + peer.rounding) * abs(own.value)
