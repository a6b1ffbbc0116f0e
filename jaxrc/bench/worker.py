"""One measurement in a process of its own, so that compile time and peak memory are its alone.

The request arrives on standard input and the answer leaves on standard output, both as JSON.
"""

import os
import pkgutil
import statistics
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import msgspec
import numpy as np

from jaxrc._core.numerics import matmul
from jaxrc.bench.baseline import DRAWS, Contender
from jaxrc.bench.report import Device, Request, Timing
from jaxrc.bench.suite import Workload
from jaxrc.bench.workloads import least_flops, make_data, ours


def probe() -> Device:
    """The device's name, and the best rates that it shows for a product and for a read."""
    device = jax.devices()[0]
    side = 1536 if device.platform == "cpu" else 8192
    square, line = jnp.ones((side, side)), jnp.ones(16 * side * side)
    product, total = jax.jit(matmul), jax.jit(jnp.sum)
    flops = 2 * side**3 / min(_seconds(lambda: product(square, square))[0] for _ in range(5))
    read = line.nbytes / min(_seconds(lambda: total(line))[0] for _ in range(5))
    return Device(name=device.device_kind, flops_per_second=flops, bytes_per_second=read)


def measure(workload: Workload, request: Request) -> list[Timing]:
    """Time jaxrc, and then each peer that is installed and applies."""
    x = make_data(workload)
    own = _time("jaxrc", ours(workload, x), workload.draws, request)
    own.peak_bytes, own.flops, own.table_bytes = _peak_bytes(), least_flops(workload, x), x.nbytes
    timings = [own]
    sys.path.append(os.getcwd())
    for name in request.peers:
        try:
            peer = pkgutil.resolve_name(name)(workload, x, request.backend)
        except ImportError as error:
            timings.append(Timing(name=name.rpartition(":")[2], missing=str(error)))
            continue
        if peer is not None:
            draws = _affordable_draws(peer, workload.draws, request.seconds)
            timings.append(_time(name.rpartition(":")[2], peer, draws, request))
    return timings


def _affordable_draws(peer: Contender, draws: int, seconds: float) -> int:
    """A peer's variance × seconds does not depend on its draws, so a slow one may do fewer."""
    if draws <= DRAWS:
        return draws
    tile = _seconds(lambda: peer(0, DRAWS))[0]
    if tile < seconds:
        tile = _seconds(lambda: peer(0, DRAWS))[0]  # the first call may have compiled
    return min(draws, DRAWS * max(1, int(seconds / 3 / tile)))


def _time(name: str, contender: Contender, draws: int, request: Request) -> Timing:
    first = _seconds(lambda: contender(request.seed, draws))
    runs: list[tuple[float, tuple[float, float]]] = []
    # An error bar from 32 blocks is itself noisy, so variances are averaged over many seeds.
    while len(runs) < 2 or (sum(run[0] for run in runs) < request.seconds and len(runs) < 200):
        runs.append(_seconds(lambda: contender(request.seed + 1 + len(runs), draws)))
    seconds = statistics.median(run[0] for run in runs)
    values, errors = np.array([first[1], *(run[1] for run in runs)]).T
    return Timing(
        name=name,
        draws=draws,
        runs=len(values),
        seconds=seconds,
        compile_seconds=max(first[0] - seconds, 0),
        value=float(values.mean()),
        variance=float(np.mean(errors**2)),
    )


def _seconds[T](call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def _peak_bytes() -> int | None:
    if stats := jax.devices()[0].memory_stats():
        return int(stats["peak_bytes_in_use"])
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


if __name__ == "__main__":
    request = msgspec.json.decode(sys.stdin.read(), type=Request)
    answer = probe() if request.workload is None else measure(request.workload, request)
    print(msgspec.json.encode(answer).decode())
