"""Stumps, Gaussian complexity and Learner beside what a user would write with NumPy.

Run `python -m benchmarks.classes [NAME ...]` from the repository's root, on Linux. `many_stumps`
runs only when named. Ratios to NumPy are of time to equal standard error.
"""

import functools
import sys
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import jaxrc
from benchmarks.features import normal, seconds, watch
from jaxrc.bench.baseline import summary

Rows = Iterator[tuple[str, float, str]]
"""What was measured, the figure, and its target."""

type Contender = Callable[[int], tuple[float, float]]


def lead(ours: Callable[[int], jaxrc.Estimate], peer: Contender, seeds: int = 4) -> float:
    """The peer's variance × seconds over ours. The two must agree."""
    found: list[list[tuple[float, float]]] = [[], []]

    def own() -> None:
        result = ours(len(found[0]))
        found[0].append((float(result.value), float(result.stderr)))

    times = seconds(own, lambda: found[1].append(peer(len(found[1]))), repeats=seeds - 1)
    values, variances = np.mean(np.array(found) ** [1, 2], 1).T
    assert abs(values[0] - values[1]) < 5 * np.sqrt(variances.sum() / seeds), found
    return variances[1] * times[1] / (variances[0] * times[0])


def numpy_stumps(
    x: np.ndarray, by_rows: bool, y: np.ndarray | None, seed: int
) -> tuple[float, float]:
    """Running sums in int16 down each sorted column, read where a tie ends.

    They come from `cumsum`, on 32 draws at a time, which stay in the cache. Or `by_rows`, from a
    Python loop over the rows that adds across all columns and 1,024 draws at once.
    """
    rng, (rows, columns), found = np.random.default_rng(seed), x.shape, []
    order = np.argsort(x.T, 1)
    ends = np.diff(np.take_along_axis(x.T, order, 1), append=np.inf) > 0
    for draws in [1024] if by_rows else [32] * 8:
        bits = np.unpackbits(np.frombuffer(rng.bytes(draws * rows // 8), np.uint8))
        signs = 2 * bits.astype(np.int16) - 1
        if by_rows:
            signs = signs.reshape(rows, draws)
            run, most, least = np.zeros((3, columns, draws), np.int16)
            for row, end, whole in zip(order.T, ends.T[..., None], ends.all(0), strict=True):
                run += signs[row]
                seen = run if whole else run * end
                np.maximum(most, seen, out=most)
                np.minimum(least, seen, out=least)
            total = run[0]
        else:
            signs = signs.reshape(draws, rows)
            most, least = np.zeros((2, columns, draws), np.int16)
            for j in range(columns):
                run = np.cumsum(signs.take(order[j], 1), 1, dtype=np.int16)
                run = run if ends[j].all() else run.compress(ends[j], 1)
                most[j], least[j] = run.max(1, initial=0), run.min(1, initial=0)
            total = run[:, -1]
        found.append(np.maximum(2.0 * most.max(0) - total, total - 2.0 * least.min(0)))
    return summary(np.concatenate(found) / (1 if y is None else 2), rows)


def stumps() -> Rows:
    """The target's shape, then others, ties and the 0-1 loss."""
    plain, errors = jaxrc.Stumps(), jaxrc.compose(jaxrc.losses.zero_one(), jaxrc.Stumps())
    x = normal(15_000, 24)
    for title, table, y, target in [
        ("15,000 × 24", x, None, "at least 6"),
        ("15,000 × 24, with ties", x.round(1), None, ""),
        ("15,000 × 24, 0-1 loss", x, x[:, 0] > 0, ""),
        ("569 × 30", normal(569, 30), None, ""),
        ("300 × 2,000", normal(300, 2000), None, ""),
        ("30,000 × 2", normal(30_000, 2), None, ""),
    ]:
        ours = functools.partial(_estimate, plain if y is None else errors, table, y, draws=2048)
        for by_rows, peer in enumerate(("cumsum", "a loop over rows")):
            ratio = lead(ours, functools.partial(numpy_stumps, table, bool(by_rows), y))
            yield f"stumps, {title} / {peer}", ratio, "" if by_rows else target


def many_stumps() -> Rows:
    """The default estimate, in a process that also holds the table."""
    table = "numpy.random.default_rng(0).standard_normal((1_000_000, 100), '{}')"
    for dtype in ("float32", "float64"):
        code = f"import jaxrc, numpy; jaxrc.estimate(jaxrc.Stumps(), {table.format(dtype)}, key=0)"
        taken, memory = watch([sys.executable, "-c", code])
        yield f"stumps, 1,000,000 × 100 in {dtype}, seconds", taken, ""
        yield f"stumps, 1,000,000 × 100 in {dtype}, GB", memory, "at most 2"


def numpy_gaussian(x: np.ndarray, measure: str, seed: int) -> tuple[float, float]:
    """Float32 normals from NumPy's fastest generator, and BLAS products in tiles."""
    rng, found = np.random.Generator(np.random.SFC64(seed)), []
    for _ in range(1 if x.size > 2**22 else 4):
        sums = np.zeros((512, x.shape[1]), np.float32)
        for start in range(0, len(x), 4096):
            chunk = x[start : start + 4096]
            sums += (normals := rng.standard_normal((512, len(chunk)), np.float32)) @ chunk
        if measure == "kernel":
            found.append(np.sqrt(np.einsum("ij,ij->i", sums, normals)))
        elif measure == "finite":
            found.append(sums.max(1))
        else:
            found.append(np.linalg.norm(sums, {"L1": np.inf, "L2": 2, "L∞": 1}[measure], axis=1))
    return summary(np.concatenate(found), len(x))


def gaussian() -> Rows:
    """From 1,000 rows up, with 65,536 draws."""
    classes = {
        "finite": jaxrc.Finite(),
        "L1": jaxrc.Linear(norm=1),
        "L2": jaxrc.Linear(),
        "L∞": jaxrc.Linear(norm=np.inf),
        "kernel": jaxrc.Kernel("precomputed"),
    }
    rng, points = np.random.default_rng(0), normal(2000, 8)
    digits = np.loadtxt("configs/digits.csv", np.float32, delimiter=",", skiprows=1)[:, :64]
    for measure, about, x in [
        ("finite", "normal", normal(1000, 100)),
        ("finite", "normal", normal(1000, 5000)),
        ("finite", "normal", normal(16_384, 1024)),
        ("finite", "heavy tails", normal(2520, 500) * np.float32(rng.standard_t(4, (2520, 1)))),
        ("finite", "0/1 errors", np.float32(normal(1000, 200) > 1.5)),
        ("L1", "normal", normal(1000, 1000)),
        ("L1", "normal", normal(50_000, 64)),
        ("L∞", "digits", digits),
        ("L2", "digits", digits),
        ("kernel", "cubic", (points @ points.T / 8 + 1) ** 3),
    ]:
        ours = functools.partial(_estimate, classes[measure], x, None, law="gaussian", draws=2**16)
        ratio = lead(ours, functools.partial(numpy_gaussian, x, measure))
        yield f"Gaussian, {measure}, {about}, {len(x):,} × {x.shape[1]:,}", ratio, "at least 10"


def learner() -> Rows:
    """The time over a plain loop of as many fits and predictions."""
    for model, x, draws, jobs in [
        (DecisionTreeClassifier(max_depth=1, random_state=0), normal(200, 5), 256, 1),
        (LogisticRegression(random_state=0), normal(1000, 20), 256, 1),
        (DecisionTreeClassifier(max_depth=6, random_state=0), normal(2000, 20), 100, 1),
        (RandomForestClassifier(30, random_state=0), normal(500, 10), 128, -1),
    ]:
        ours = functools.partial(
            _estimate, jaxrc.Learner(model, jobs=jobs), x, None, 0, draws=draws
        )
        own, plain = seconds(ours, functools.partial(_fits, model, x, draws), repeats=3)
        title = f"{type(model).__name__}, {len(x):,} × {x.shape[1]}, jobs={jobs}"
        yield f"{title} / its fits", own / plain, "at most 1.1"


def _fits(model: DecisionTreeClassifier, x: np.ndarray, draws: int) -> None:
    for labels in np.random.default_rng(0).integers(0, 2, (draws, len(x))):
        clone(model).fit(x, labels).predict(x)


def _estimate(cls, x, y, key, **options) -> jaxrc.Estimate:  # noqa: ANN001, ANN003
    return jaxrc.estimate(cls, x, y, key=key, **options)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("stumps", "gaussian", "learner"):
        for title, figure, target in globals()[name]():
            print(f"{title:72}{figure:10.3g}   {target}", flush=True)
