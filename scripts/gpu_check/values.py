"""The card's values beside the CPU's, for every built-in class and transform, on the same keys.

    python -m gpu_check.values END [--rehearse]

END is the Unix time at which to give up. Each device has processes of its own, several of them,
since most of the time goes on compiling.
"""

import contextlib
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.pool import AsyncResult
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrc
from gpu_check.steps import CORES
from jaxrc import Finite, Kernel, Linear, losses, sets
from jaxrc._core.device import using
from jaxrc.bench.models import MODELS

# Differences are relative to the largest value. Float32 sums in another order stay well within
# EXACT, and one product in TF32 does not. A search may end at another of its local maxima.
EXACT, SEARCHED = 1e-5, 2e-2
REWRITTEN = 5e-2  # a CPU searches a convolution as another program, which takes other steps

_rng = np.random.default_rng(0)
# Rounding to TF32 shrinks every one of these entries, so its error cannot average out.
X = ((_rng.standard_normal((2001, 64), "f4").view("u4") & 0xFFFFE000) | 0xF00).view("f4")
Y, SIGNS = (_rng.choice(np.float32([-1, 1]), shape) for shape in (len(X), (1024, len(X))))
WEIGHTS = [_rng.standard_normal(shape, "f4") / 8 for shape in ((64, 8), (8,))]
FILTERS = [np.ones(shape, "f4") for shape in ((3, 3, 1, 4), (64, 1))]


class Case(NamedTuple):
    """Numbers to compute on each device, and how far apart they may be."""

    compute: Callable[[], Any]
    tolerance: float = EXACT


def estimated(cls: Any, x: Any = X, **options: Any) -> Case:
    return Case(lambda: jaxrc.estimate(cls, x, Y, key=7, **{"draws": 2048} | options).value)


def searched(cls: Any, rows: int = 96, tolerance: float = SEARCHED) -> Case:
    return Case(lambda: jaxrc.estimate(cls, X[:rows], Y[:rows], key=7, draws=64).value, tolerance)


def draw_by_draw(cls: Any) -> Case:
    return Case(lambda: jaxrc.suprema(cls, X, SIGNS))


def network(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    return jnp.tanh(x @ weights[0]) @ weights[1]


def black_box(apply: Callable[..., jax.Array], weights: list[np.ndarray]) -> jaxrc.Parametric:
    return jaxrc.Parametric(apply, lambda key: weights, sets.PerLeaf(sets.Ball()))


def slope() -> jax.Array:
    return jax.jit(jax.grad(lambda x: jaxrc.estimate(Linear(), x, key=7, draws=2048).value))(X)


class LeastSquares:
    def fit(self, x: np.ndarray, y: np.ndarray) -> "LeastSquares":
        self.weights = np.linalg.solve(np.float64(x).T @ x, np.float64(x).T @ y)
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weights


@functools.cache
def cases() -> dict[str, Case]:
    """A name starts with that of the class or transform that it checks."""
    gram = np.float32(np.float64(X) @ X.T)
    return {
        "Finite": estimated(Finite(), signs="hadamard"),
        "Finite, iid": estimated(Finite(), signs="iid"),
        "Finite, draw by draw": draw_by_draw(Finite()),
        "Linear, with an intercept": estimated(Linear(intercept=1.0)),
        "Kernel, rbf": estimated(Kernel("rbf")),
        "Stumps": estimated(jaxrc.Stumps(), draws=256),
        "MLP": searched(jaxrc.MLP((8, 8))),
        "Parametric": searched(black_box(network, WEIGHTS)),
        "Tangent": estimated(jaxrc.Tangent(network, WEIGHTS), draws=256),
        "Learner": estimated(jaxrc.Learner(LeastSquares(), classifier=False, jobs=1), draws=16),
        "compose, a search": searched(jaxrc.compose(losses.logistic(), Linear())),
        "compose, exact": estimated(jaxrc.compose(losses.ramp(), Finite())),
        "contract": estimated(jaxrc.contract(losses.logistic(), Linear())),
        "symmetrize": estimated(jaxrc.symmetrize(Finite())),
        "localize": estimated(jaxrc.localize(Linear(), 0.9)),
        "union": estimated(jaxrc.union(Linear(0.3), Finite())),
        "add": estimated(jaxrc.add(Linear(0.3), Finite())),
        "Parametric, convolutions": searched(
            black_box(MODELS["convolution"], FILTERS), 16, REWRITTEN
        ),
        "MLP, upper bound": estimated(jaxrc.MLP((8, 8)).upper()),
        "Linear, L1, masked": estimated(Linear(norm=1), mask=Y > 0),
        "Linear, spectral": estimated(Linear(weights=sets.SpectralBall(), outputs=3), draws=256),
        "Linear, gradient under jit": Case(slope),
        "Kernel, precomputed": estimated(Kernel("precomputed"), gram),
        "Kernel, polynomial, draw by draw": draw_by_draw(Kernel("polynomial")),
        "Kernel, laplacian, iid": estimated(Kernel("laplacian"), signs="iid"),
        "Finite, Gaussian": estimated(Finite(), law="gaussian"),
        "Finite, shared signs": estimated(Finite(), block_rows=12),
        "Finite, enumerated": Case(
            lambda: jaxrc.estimate(Finite(), X[:16], key=7, signs="exhaustive").value
        ),
    }


def compute(name: str, stand_in: bool = False) -> np.ndarray:
    with contextlib.ExitStack() as stack:
        if stand_in:
            from gpu_check.stand_in import H100

            stack.enter_context(using(H100))
        return np.asarray(cases()[name].compute(), np.float64)


def verdict(cpu: np.ndarray, card: np.ndarray, tolerance: float) -> tuple[bool, str]:
    """Whether they agree, which a NaN does not, and a line of the table."""
    gap = np.abs(card - cpu).max() / np.abs(cpu).max()
    agree = bool(gap <= tolerance)
    cells = f"{cpu.flat[0]:15.8g}{card.flat[0]:15.8g}{gap:12.1e}{tolerance:9.0e}"
    return agree, cells + "  DIFFER" * (not agree)


def _use(platforms: str) -> None:
    jax.config.update("jax_platforms", platforms)


def _as_they_come(jobs: dict[str, tuple[AsyncResult, ...]], end: float) -> Iterator[str]:
    """The name of each case once both devices have answered, and at the end those that are left."""
    waiting = list(jobs)
    while waiting and time.time() < end:
        time.sleep(0.1)
        for name in [name for name in waiting if all(job.ready() for job in jobs[name])]:
            waiting.remove(name)
            yield name
    yield from waiting


def main(end: float, rehearse: bool) -> int:
    spawn, agreed = multiprocessing.get_context("spawn"), 0
    print(f"{'':34}{'CPU':>15}{'stand-in' if rehearse else 'GPU':>15}  difference  allowed")
    with (
        spawn.Pool(min(max(CORES // 3, 1), 5), _use, ["cpu"]) as cpu,
        spawn.Pool(
            min(max(CORES * 2 // 3, 1), 10), _use, ["cpu" if rehearse else "cuda,cpu"]
        ) as card,
    ):
        # Searches take longest to compile, so they are started first.
        jobs = {
            name: (cpu.apply_async(compute, [name]), card.apply_async(compute, [name, rehearse]))
            for name in sorted(cases(), key=lambda name: -cases()[name].tolerance)
        }
        for name in _as_they_come(jobs, end):
            found = []
            try:
                for job in jobs[name]:
                    found.append(job.get(0))
                agree, line = verdict(*found, cases()[name].tolerance)
            except Exception as error:
                late = isinstance(error, multiprocessing.TimeoutError)
                cause = "no answer in time" if late else f"{error!r}{error.__cause__ or ''}"
                agree, line = False, f"FAILED on the {'card' if found else 'CPU'}: {cause}"
            agreed += agree
            print(f"{name:34}{line}")
    print(f"{agreed} of {len(jobs)} cases agree with the CPU")
    return int(agreed < len(jobs))


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), "--rehearse" in sys.argv))
