"""Speed and memory targets that are not ratios to a peer.

Run `python -m benchmarks.features [NAME ...]` from the repository's root, on Linux. The two that
write large files, `big_file` and `big_csv`, run only when named.
`big_csv` needs `pip install duckdb`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.sparse

import jaxrc
from jaxrc import Finite, Linear, losses
from jaxrc.bench.baseline import tuned_numpy
from jaxrc.bench.suite import Workload

Rows = Iterator[tuple[str, float, float | None]]
"""What was measured, the figure, and the most that it should be."""

DIGITS = ["configs/digits.csv", "--label", "digit"]
JAXRC = [sys.executable, "-m", "jaxrc"]


def seconds(*calls: Callable[[], Any], repeats: int = 5) -> list[float]:
    """The median warm time of each call. They take turns, so that they share any noise."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats + 1):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            jax.block_until_ready(call())
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def watch(command: list[str]) -> tuple[float, float]:
    """A process's seconds, and its peak of anonymous memory in GB."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in lines if "RssAnon" in line)])
            time.sleep(0.01)
    assert process.returncode == 0, command
    return time.perf_counter() - start, peak * 1024 / 1e9


def normal(*shape: int) -> np.ndarray:
    """A float32 table."""
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def million() -> Rows:
    """Contraction and a certificate beside the plain estimate, on 1,000,000 × 128."""
    x = normal(1_000_000, 128)
    y, ramp = x[:, 0] > 0, jaxrc.compose(losses.ramp(), Linear())
    plain, contracted, certified = seconds(
        lambda: jaxrc.estimate(Linear(), x, key=0),
        lambda: jaxrc.estimate(jaxrc.contract(losses.logistic(), Linear()), x, y, key=0),
        lambda: jaxrc.certify(ramp, x, y, key=0, loss_range=(0, 1)),
    )
    found = jaxrc.certify(ramp, x, y, key=0, loss_range=(0, 1))
    yield "default estimate, seconds", plain, None
    yield "contraction / estimate", contracted / plain, 2
    yield "certificate / estimate", certified / plain, 2
    yield "Monte Carlo allowance / bound", 2 * found.allowance / found.gap, 0.1


def proof() -> Rows:
    """The slowest proof in the catalogue."""
    names = ("squared", "absolute", "huber", "hinge", "logistic", "exponential", "ramp")
    calls = [lambda n=n: jaxrc.lipschitz(getattr(losses, n)(), (-5, 5), [-1, 1]) for n in names]
    yield "proof of a catalogue loss, ms", 1e3 * max(seconds(*calls)), 50


def penalty() -> Rows:
    """A training step of a 784-512-512-10 network on 256 examples, with and without the penalty."""
    params = [jnp.asarray(normal(*shape) / 25) for shape in [(784, 512), (512, 512), (512, 10)]]
    x, y, optimizer = jnp.asarray(normal(256, 784)), jnp.arange(256) % 10, optax.adam(1e-3)

    def stepper(strength: float) -> Callable[[], Any]:
        def objective(params: Any, x: jax.Array, key: jax.Array) -> jax.Array:
            features = jax.nn.relu(jax.nn.relu(x @ params[0]) @ params[1])
            fit = optax.softmax_cross_entropy_with_integer_labels(features @ params[2], y).mean()
            return fit + (
                strength and strength * jaxrc.training.penalty(features, params[2], key=key)
            )

        @jax.jit
        def step(params: Any, state: Any, x: jax.Array, key: jax.Array) -> Any:
            updates, state = optimizer.update(jax.grad(objective)(params, x, key), state)
            return optax.apply_updates(params, updates), state

        state, key = optimizer.init(params), jax.random.key(0)
        return lambda: step(params, state, x, key)

    plain, penalised = seconds(stepper(0), stepper(0.1), repeats=300)
    yield "step with the penalty / without", penalised / plain, 1.15


def scaling() -> Rows:
    """`run` beside `estimate`, and time at ten times the work."""
    x, tall = normal(1797, 64), normal(2_000_000, 64)
    many, driven, few = seconds(
        lambda: jaxrc.estimate(Linear(), x, key=0, draws=3 * 10**7),
        lambda: jaxrc.run(Linear(), x, key=0, draws=3 * 10**7),
        lambda: jaxrc.run(Linear(), x, key=0, draws=3 * 10**6),
        repeats=3,
    )
    yield "run / estimate", driven / many, 1.1
    yield "ten times the draws", driven / few, 12
    large, small = seconds(
        *(lambda n=n: jaxrc.run(Linear(), tall[:n], key=0) for n in (None, 200_000))
    )
    yield "ten times the rows", large / small, 12


def others() -> Rows:
    """Other features against NumPy or SciPy with independent signs, at equal draws."""
    rng = np.random.default_rng(0)

    def baseline(x: np.ndarray, cls: Any, draws: int) -> Any:
        workload = Workload(name="", cls=cls, rows=len(x), draws=draws)
        return tuned_numpy(workload, x, "cpu")(0, draws)

    def compare(
        name: str, ours: Callable[[], Any], theirs: Callable[[], Any]
    ) -> tuple[str, float, float]:
        return f"{name} / NumPy", seconds(ours, repeats=3)[0] / seconds(theirs, repeats=1)[0], 1

    sparse = scipy.sparse.random_array(
        (50_021, 20_011), density=1e-3, dtype=np.float32, rng=rng
    ).tocsc()
    signs = np.sign(normal(50_021, 256))
    yield compare(
        "sparse table",
        lambda: jaxrc.estimate(Linear(norm=1), sparse, key=0),
        lambda: [abs(sparse.T @ signs).max(0) for _ in range(32)],
    )
    returns, x = normal(2003, 701) / 100, normal(5003, 97)
    yield compare(
        "haircut",
        lambda: jaxrc.haircut(returns, 252, key=0, draws=8192),
        lambda: baseline(returns, "finite", 2 * 8192),
    )
    sizes = [100, 300, 1000, 3000, 5003]
    yield compare(
        "sweep",
        lambda: jaxrc.sweep(Linear(), x, over="n", values=sizes, key=0),
        lambda: [baseline(x[:n], "linear", 8192) for n in sizes],
    )

    def draw(key: jax.Array, n: int) -> jax.Array:
        return jax.random.normal(key, (n, 23))

    yield compare(
        "population",
        lambda: jaxrc.population(Finite(), draw, 503, key=0, draws=1024),
        lambda: [
            baseline(rng.standard_normal((503, 23), np.float32), "finite", 1024) for _ in range(128)
        ],
    )
    given = np.copysign(1, normal(4096, 5003))
    yield compare(
        "suprema", lambda: jaxrc.suprema(Finite(), x, given), lambda: (given @ x).max(1) / len(x)
    )
    small = normal(22, 97)
    yield compare(
        "enumeration",
        lambda: jaxrc.estimate(Finite(), small, key=0, signs="exhaustive"),
        lambda: baseline(small, "finite", 2**21),
    )


def start() -> Rows:
    """The command line on a small CSV, beside Python with one JAX operation."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := f"{folder}/x.csv", normal(200, 30), delimiter=",")
        one = [
            sys.executable,
            "-c",
            "import jax.numpy as jnp; jnp.ones(3).sum().block_until_ready()",
        ]
        commands = (
            one,
            [*JAXRC, "estimate", path],
            [*JAXRC, "estimate", path, "--class", "linear"],
        )
        bare, *ours = seconds(*(lambda c=c: subprocess.check_output(c) and 0 for c in commands))
    yield "jaxrc estimate / one JAX operation", max(ours) / bare, 3


def billion() -> Rows:
    """A billion draws on the digits."""
    took, peak = watch([*JAXRC, "estimate", *DIGITS, "--class", "linear", "--draws", str(10**9)])
    yield "a billion draws, seconds", took, None
    yield "a billion draws, GB", peak, 1


def many_networks() -> Rows:
    """100,000 draws of a two-layer network on 1,024 digits."""
    options = ["--rows", "1-1024", "--class", "mlp", "--draws", "100000"]
    yield "100,000 draws of an MLP, GB", watch([*JAXRC, "estimate", *DIGITS, *options])[1], 2


def big_kernel() -> Rows:
    """An RBF class on 50,000 × 32."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := f"{folder}/x.npy", normal(50_000, 32))
        took, peak = watch([*JAXRC, "estimate", path, "--class", "kernel"])
    yield "kernel on 50,000 points, seconds", took, None
    yield "kernel on 50,000 points, GB", peak, 2


def big_file() -> Rows:
    """An 8 GB NPY file, beside one read of it: from the disk, and then from the page cache."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/x.npy", "wb") as file:
        chunk = normal(125_000, 128)
        header = {"descr": "<f4", "fortran_order": False, "shape": (125 * len(chunk), 128)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines([chunk.data] * 125)
        file.flush()
        os.fsync(file.fileno())
        for place in ("disk", "cache"):
            found = []
            for command in (
                ["dd", f"if={file.name}", "bs=1M", "status=none"],
                [*JAXRC, "estimate", file.name, "--class", "linear"],
            ):
                if place == "disk":
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                found.append(watch(command))
            yield f"8 GB from the {place}, seconds", found[1][0], None
            yield f"8 GB from the {place} / one read", found[1][0] / found[0][0], 3
    yield "8 GB file, GB", found[1][1], 1


def big_csv() -> Rows:
    """CSV files of 500 MB, beside DuckDB alone, which does not join the columns into a matrix."""
    import duckdb

    from jaxrc.tables import TableOptions, read_table

    dates = "DATE '1900-01-01' + (i // 50)::INT AS date, "
    for title, labels, columns, rows in [
        ("100 columns", "", 100, 533_000),
        ("dates and 10", dates, 10, 4_800_000),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            numbers = ", ".join(f"round(2 * random() - 1, 6) AS c{j}" for j in range(columns))
            duckdb.sql(f"SELECT {labels}{numbers} FROM range({rows}) t(i)").to_csv(
                path := f"{folder}/x.csv"
            )
            ours, theirs = seconds(
                lambda: read_table(path, TableOptions()).summary,
                lambda: len(duckdb.read_csv(path).fetchnumpy()),
                repeats=7,
            )
        yield f"500 MB CSV, {title} / DuckDB", ours / theirs, 1.5


USUAL = (
    "million",
    "proof",
    "penalty",
    "scaling",
    "others",
    "start",
    "billion",
    "many_networks",
    "big_kernel",
)

if __name__ == "__main__":
    for name in sys.argv[1:] or USUAL:
        for title, figure, most in globals()[name]():
            verdict = (
                "" if most is None else f"at most {most:g}: {'met' if figure <= most else 'MISSED'}"
            )
            print(f"{title:40}{figure:10.3g}   {verdict}", flush=True)
