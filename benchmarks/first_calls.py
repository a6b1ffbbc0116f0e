"""What a first call costs, each in a fresh process, beside the plain JAX one-liner.

    python benchmarks/first_calls.py [--repeats 5] [case ...]

Times are the least over the repeats. They leave out imports and starting the back end, and JAX's
persistent cache is off. "More rows" is the first call on three more rows, in the same process.
"""

import argparse
import collections
import gc
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxrc

ROWS, COLUMNS, DRAWS = 250, 100, 8192
STAGES = {
    "jaxpr_to_mlir_module_duration": "lowering",
    "backend_compile_duration": "compiling",
}
COLUMN_NAMES = ("first", "× one-liner", "lowering", "compiling", "programs", "warm", "more rows")


@jax.jit
def one_liner(key: jax.Array, x: jax.Array) -> jax.Array:
    return (jax.random.rademacher(key, (DRAWS, len(x)), jnp.float32) @ x).max(1).mean()


def network(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    return jax.nn.relu(x @ weights[0]) @ weights[1]


def cases() -> dict[str, Callable[[np.ndarray], object]]:
    """Each takes the table, with every setting at its default."""
    rng = np.random.default_rng(1)
    weights = [rng.standard_normal(shape, np.float32) for shape in [(COLUMNS, 16), 16]]
    classes = {
        "finite": jaxrc.Finite(),
        "linear": jaxrc.Linear(),
        "kernel": jaxrc.Kernel(),
        "stumps": jaxrc.Stumps(),
        "mlp": jaxrc.MLP(),
        "saturating": jaxrc.MLP(8, 10.0, activation="tanh"),
        "parametric": jaxrc.Parametric(
            network, lambda key: weights, jaxrc.sets.PerLeaf(jaxrc.sets.Ball())
        ),
        "tangent": jaxrc.Tangent(network, weights),
        "upper": jaxrc.MLP().upper(),
    }
    key, estimate = jax.random.key(0), jaxrc.estimate
    return {"one-liner": lambda x: one_liner(key, x).block_until_ready()} | {
        name: lambda x, cls=cls: estimate(cls, x, key=0) for name, cls in classes.items()
    }


def measure(name: str) -> dict[str, float]:
    """The figures of one case, in this process."""
    call, found = cases()[name], collections.defaultdict[str, float](float)
    x = np.random.default_rng(0).standard_normal((ROWS + 3, COLUMNS), np.float32)
    jax.jit(lambda v: v + 1)(np.float32(0)).block_until_ready()

    def listen(event: str, seconds: float, **_: object) -> None:
        if stage := STAGES.get(event.rpartition("/")[2]):
            found[stage] += seconds
            found["programs"] += stage == "compiling"

    def seconds(rows: int) -> float:
        gc.collect()  # the imports leave a full collection due, which would fall on any one case
        started = time.perf_counter()
        call(x[:rows])
        return time.perf_counter() - started

    jax.monitoring.register_event_duration_secs_listener(listen)
    found["first"] = seconds(ROWS)
    return dict(found) | {"warm": seconds(ROWS), "more rows": seconds(ROWS + 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return print(json.dumps(measure(options.here)))
    env, plain = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}, 0.0
    print(f"{ROWS} × {COLUMNS}, seconds".ljust(20), *(name.rjust(11) for name in COLUMN_NAMES))
    for name in dict.fromkeys(["one-liner", *(options.cases or cases())]):
        command = [sys.executable, __file__, "--here", name]
        runs = [
            json.loads(subprocess.check_output(command, env=env)) for _ in range(options.repeats)
        ]
        least = {figure: min(run[figure] for run in runs) for figure in runs[0]}
        plain = plain or least["first"]
        least["× one-liner"] = least["first"] / plain
        print(name.ljust(20), *(f"{least[figure]:11.3g}" for figure in COLUMN_NAMES), flush=True)


if __name__ == "__main__":
    main()
