"""One measurement in a process of its own, so that compile time and peak memory are its alone.

The request is its argument, and each answer a line of its output, both as JSON.
"""

import os
import pkgutil
import statistics
import sys
import threading
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import msgspec
import numpy as np

from jaxrc._core.device import profile
from jaxrc._core.numerics import matmul
from jaxrc.bench.baseline import DRAWS, Contender
from jaxrc.bench.report import ANSWER, OWN, Device, Request, Timing, short_name
from jaxrc.bench.suite import Workload
from jaxrc.bench.workloads import least_flops, make_data, ours


def probe(backend: str) -> Device | None:
    """The device's name, and the best rates that it shows for a product and for a read."""
    device = jax.devices()[0]
    if device.platform != backend:
        return None
    side, length = (1536, 2**25) if backend == "cpu" else (8192, 8 * profile().tile)
    square, line = jnp.ones((side, side)), jnp.ones(length)
    product, total = jax.jit(matmul), jax.jit(jnp.sum)
    flops = 2 * side**3 / min(_seconds(lambda: product(square, square))[0] for _ in range(5))
    read = line.nbytes / min(_seconds(lambda: total(line))[0] for _ in range(5))
    return Device(name=device.device_kind, flops_per_second=flops, bytes_per_second=read)


def measure(name: str, workload: Workload, x: np.ndarray, request: Request) -> Timing | None:
    """Time jaxrc, or a peer if it is installed and applies."""
    if name == OWN:
        own = _time(name, ours(workload, x), workload.draws, request)
        own.peak_bytes = _peak_bytes()
        own.flops, own.table_bytes = least_flops(workload, x), x.nbytes
        return own
    try:
        peer = pkgutil.resolve_name(name)(workload, x, request.backend)
    except ImportError as error:
        return Timing(name=short_name(name), missing=str(error))
    if peer is None:
        return None
    return _time(short_name(name), peer, _affordable_draws(peer, workload.draws, request), request)


def _affordable_draws(peer: Contender, draws: int, request: Request, tried: int = DRAWS) -> int:
    """A slow peer may do fewer draws, as long as they are enough to keep the device busy."""
    if draws <= tried:
        return draws
    taken = _seconds(lambda: peer(0, tried))[0]
    if taken < request.seconds or request.backend == "gpu":
        taken = _seconds(lambda: peer(0, tried))[0]  # the first call may have compiled
    more = int(request.seconds / 3 / taken)
    return _affordable_draws(peer, draws, request, tried * more) if more > 1 else tried


def _time(name: str, contender: Contender, draws: int, request: Request) -> Timing:
    first = _seconds(lambda: contender(request.seed, draws))
    runs: list[tuple[float, tuple[float, float]]] = []
    # An error bar from 32 blocks is itself noisy, so variances are averaged over many seeds.
    while len(runs) < 2 or (sum(run[0] for run in runs) < request.seconds and len(runs) < 200):
        runs.append(_seconds(lambda: contender(request.seed + 1 + len(runs), draws)))
    seconds = statistics.median(run[0] for run in runs)
    values, errors = np.array([first[1], *(run[1] for run in runs)]).T
    if not np.isfinite([values, errors]).all():
        raise ValueError("a value or its standard error is not finite")
    return Timing(
        name=name,
        draws=draws,
        runs=len(values),
        seconds=seconds,
        compile_seconds=max(first[0] - seconds, 0),
        value=float(values.mean()),
        variance=float(np.mean(errors**2)),
        rounding=getattr(contender, "rounding", 0.0),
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


def _answer(found: Device | Timing | None) -> None:
    os.write(1, b"\n" + ANSWER + msgspec.json.encode(found) + b"\n")


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the pipe closes, even if the parent was killed outright
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    request = msgspec.json.decode(sys.argv[1], type=Request)
    if request.workload is None:
        _answer(probe(request.backend))
    else:
        table = make_data(request.workload)
        for contender in request.contenders:
            _answer(measure(contender, request.workload, table, request))
