"""Each feature eagerly, under `jit` and from the command line, cold and warm, at two sizes.

    python -m benchmarks.interfaces [feature ...]

Every setting is at its default. A cold call is the first in a fresh process, and leaves out the
imports. A command's time is that of its whole process: with an empty cache, and then again.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrc
from benchmarks.features import JAXRC, normal
from jaxrc.sets import Ball, PerLeaf

COLUMNS = ("eager cold", "warm", "jit cold", "warm", "command", "again")


class Feature(NamedTuple):
    """A call on a table, the arguments of its command, and two shapes."""

    call: Callable[[Any], Any]
    command: str
    shapes: tuple[tuple[int, int], ...] = ((347, 13), (40_009, 131))
    traces: bool = True


def network(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    return jnp.tanh(x @ weights[0]) @ weights[1]


def tangent(columns: int) -> jaxrc.Tangent:
    return jaxrc.Tangent(network, [normal(columns, 24) / 8, normal(24)])


def black_box(columns: int) -> jaxrc.Parametric:
    return jaxrc.Parametric(network, lambda _: [normal(columns, 24), normal(24)], PerLeaf(Ball()))


def upper(columns: int) -> Any:
    return black_box(columns).upper()


def union(columns: int) -> Any:
    return jaxrc.union(jaxrc.Linear(0.3), jaxrc.Linear(norm=1))


def of(make: Callable[[int], Any], **options: Any) -> Callable[[Any], Any]:
    return lambda x: jaxrc.estimate(make(x.shape[1]), x, key=0, **options).value


MODEL = "estimate --model benchmarks.interfaces:"
FEATURES = {
    "finite": Feature(of(lambda _: jaxrc.Finite()), "estimate"),
    "gaussian": Feature(of(lambda _: jaxrc.Finite(), law="gaussian"), "estimate --law gaussian"),
    "stumps": Feature(of(lambda _: jaxrc.Stumps()), "estimate --class stumps"),
    "union": Feature(of(union), MODEL + "union"),
    "local": Feature(
        of(lambda _: jaxrc.localize(jaxrc.Linear(), 0.5)), "estimate --class linear --level 0.5"
    ),
    "critical": Feature(
        lambda x: jaxrc.critical_radius(jaxrc.Linear(), x, key=0).value,
        "estimate --class linear --critical-radius",
        traces=False,
    ),
    "tangent": Feature(of(tangent), MODEL + "tangent"),
    "ascent": Feature(of(black_box), MODEL + "black_box", ((347, 13), (3001, 47))),
    "upper": Feature(of(upper), MODEL + "upper"),
    "haircut": Feature(
        lambda x: jaxrc.haircut(x, 252, key=0).p_values,
        "haircut --periods-per-year 252",
        ((127, 13), (5003, 1009)),
        traces=False,
    ),
}


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - started


def here(name: str, path: str, interface: str) -> None:
    """Print the first call's time in this process, and the least of some more."""
    call, x = FEATURES[name].call, np.load(path)
    jax.block_until_ready(jax.jit(lambda v: v + 1)(np.float32(0)))
    if interface == "jit":
        call, x = jax.jit(call), jax.device_put(x)
    first, warm = seconds(lambda: call(x)), [seconds(lambda: call(x))]
    warm += [seconds(lambda: call(x)) for _ in range(min(int(0.5 / warm[0]), 20))]
    print(json.dumps([first, min(warm)]))


def row(name: str, shape: tuple[int, int], folder: str) -> list[float | None]:
    feature, found = FEATURES[name], list[float | None]()
    np.save(path := f"{folder}/x.npy", normal(*shape) / 64)
    for interface in ("eager", "jit"):
        command = [sys.executable, "-m", "benchmarks.interfaces", "--here", name, path, interface]
        applies = interface == "eager" or feature.traces
        found += json.loads(subprocess.check_output(command)) if applies else [None, None]
    command, env = [*JAXRC, *feature.command.split(), path], os.environ | {"XDG_CACHE_HOME": folder}
    return found + [seconds(lambda: len(subprocess.check_output(command, env=env))) for _ in "12"]


def main() -> None:
    print("seconds".ljust(26), *(name.rjust(10) for name in COLUMNS))
    for name in sys.argv[1:] or FEATURES:
        for shape in FEATURES[name].shapes:
            with tempfile.TemporaryDirectory() as folder:
                cells = ("-" if s is None else f"{s:.3g}" for s in row(name, shape, folder))
            title = f"{name}, {shape[0]:,} × {shape[1]:,}"
            print(title.ljust(26), *(cell.rjust(10) for cell in cells), flush=True)


if __name__ == "__main__":
    here(*sys.argv[2:]) if sys.argv[1:2] == ["--here"] else main()
