"""A workload's data, and jaxrc as a contender on it."""

import math

import jax
import jax.numpy as jnp
import numpy as np

import jaxrc
from jaxrc._core.errors import InputError
from jaxrc.bench.baseline import Contender
from jaxrc.bench.models import MODELS, labels, weight_shapes
from jaxrc.bench.suite import HERE, Workload
from jaxrc.classes.base import FunctionClass

MAX_ENTRIES = 2**32


def make_data(workload: Workload) -> np.ndarray:
    """The float32 table that every contender starts from."""
    rows, columns = workload.rows, workload.columns
    if rows * max(columns, rows if workload.cls == "kernel" else 0) > MAX_ENTRIES:
        raise InputError(f"a workload's table is limited to {MAX_ENTRIES:,} entries")
    if workload.data == "digits":
        x = np.loadtxt(HERE / "digits.csv", np.float32, delimiter=",", skiprows=1)[
            :rows, :-1
        ].copy()
    else:
        x = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    if workload.cls != "kernel":
        return x
    squares = (x * x).sum(1)
    return np.exp((2 * x @ x.T - squares[:, None] - squares) / x.shape[1])


def make_class(workload: Workload) -> FunctionClass:
    """The class that the workload names."""
    if workload.cls == "mlp":
        return jaxrc.MLP(workload.hidden, workload.radius)
    if workload.cls == "ramp":
        return jaxrc.compose(jaxrc.losses.ramp(), jaxrc.Linear(workload.radius))
    if workload.by_ascent:
        shapes = weight_shapes(workload)
        budgets = jaxrc.sets.PerLeaf(jaxrc.sets.Ball(workload.radius))
        return jaxrc.Parametric(
            MODELS[workload.cls], lambda _: list(map(jnp.zeros, shapes)), budgets
        )
    if workload.cls == "linear":
        return jaxrc.Linear(norm=float(workload.norm))
    return jaxrc.Finite() if workload.cls == "finite" else jaxrc.Kernel("precomputed")


def ours(workload: Workload, x: np.ndarray) -> Contender:
    """The public call, from the NumPy array, with its checks and transfers.

    Under `jit` the array is on the device beforehand, as it would be in a training step. So it is
    on a GPU, where every peer starts from there too.
    """
    cls, y = make_class(workload), labels(len(x)) if workload.cls == "ramp" else None
    call = jaxrc.run if workload.interface == "run" else jaxrc.estimate
    data = _placed(workload, x)
    if workload.interface == "jit":
        call = jax.jit(call, static_argnames=("draws", "signs"))

    def run(seed: int, draws: int) -> tuple[float, float]:
        found = call(cls, data, y, key=seed, draws=draws, signs=workload.signs)
        return float(found.value), float(found.stderr)

    return run


def _placed(workload: Workload, x: np.ndarray) -> np.ndarray | jax.Array:
    return jax.device_put(x) if workload.interface == "jit" or jax.default_backend() != "cpu" else x


def least_flops(workload: Workload, x: np.ndarray) -> float:
    """The arithmetic that jaxrc's algorithm needs, counting a transform as its butterflies."""
    if workload.by_ascent:  # a search has no least cost
        return 0.0
    found = jaxrc.estimate(
        make_class(workload),
        _placed(workload, x),
        key=0,
        draws=workload.draws,
        signs=workload.signs,
    )
    kernel = workload.cls == "kernel"
    butterflies = (
        found.draws * math.log2(found.draws / found.blocks) * (1 if kernel else x.shape[1])
    )
    return found.blocks * x.size * (1 if kernel else 2) + butterflies
