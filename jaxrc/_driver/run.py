"""`jaxrc.run`: the engine in short calls from the host."""

import dataclasses
import os
import time
from typing import Any, Literal

import jax
import numpy as np

from jaxrc._core.checks import count, one_of
from jaxrc._core.device import accelerator_bytes
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key
from jaxrc._core.numerics import ceil_div
from jaxrc._core.results import Estimate
from jaxrc._data.sample import as_array, column_names
from jaxrc._data.sharded import ShardedRows
from jaxrc._data.stream import worth_streaming
from jaxrc._driver.checkpoint import Checkpoint
from jaxrc._driver.fingerprint import fingerprint
from jaxrc._driver.progress import Reporter, reporting
from jaxrc._driver.stopping import Stopping, next_look
from jaxrc._driver.workers import Workers, check_same, gather
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job, Totals, merge
from jaxrc._signs import MAX_BLOCKS, MIN_BLOCKS, Scheme
from jaxrc.classes._exact.finite import Finite
from jaxrc.classes._exact.linear import Linear
from jaxrc.classes.base import FunctionClass

_SAVE_SECONDS = 1.0


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `run`. `estimate` is that of the blocks done, or None if they are too few."""

    def __init__(self, estimate: Estimate | None) -> None:
        super().__init__()
        self.estimate = estimate


def run(
    cls: FunctionClass,
    x: Any,
    y: Any = None,
    *,
    key: Key,
    draws: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seconds: float | None = None,
    signs: Scheme = "auto",
    mask: Any = None,
    block_rows: int = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | Reporter | None = None,
    history: list[Estimate] | None = None,
    shard: Literal["auto", "blocks", "rows"] = "auto",
) -> Estimate:
    """`estimate` for long jobs, on every device and process. It cannot go under `jit`.

    The first limit met ends the run, but not before 32 blocks. With `draws` alone, the result is
    that of `estimate`, to rounding. Enumeration always runs to its end.

    Args:
        cls, x, y, key, signs, mask, block_rows: As for `estimate`.
        draws: Stop after this many.
        rtol: Stop when the standard error is at most this share of the value.
        atol: Stop when the standard error is at most this.
        seconds: Stop after about this long.
        checkpoint: A file to resume from if it exists, and to save to every second.
        progress: Whether to show a bar (by default, on a terminal), or a function of the running
            estimate and the share done.
        history: A list that gets the running estimate each time the draws have grown by half.
        shard: What the devices divide: "blocks", each with the whole table, or the "rows" of a
            table for Finite or Linear. "auto" takes rows where the table outgrows one device.

    Raises:
        Interrupted: On Ctrl-C, after saving. It is a KeyboardInterrupt with the estimate so far.
    """
    started, stopping = time.monotonic(), Stopping(rtol, atol, seconds)
    data = _placed(cls, x, shard)
    bound = dataclasses.replace(bind(cls, data, y, key=key, mask=mask), columns=column_names(x))
    if bound.sample.traced:
        raise InputError("jaxrc.run cannot go under a JAX transform; use jaxrc.estimate there")
    nominal = draws
    if stopping.open_ended:
        # Larger blocks than usual, since an open-ended run tends to be long.
        nominal = bound.problem.usual_draws * (8 if bound.problem.largest_block > 1 else 1)
        nominal = nominal if draws is None else min(nominal, count("draws", draws))
    job = Job.of(bound, nominal, signs, block_rows=block_rows)
    if job.sampler.plan.scheme == "exhaustive":
        stopping = Stopping()
    if stopping.open_ended:
        blocks = MAX_BLOCKS if draws is None else ceil_div(int(draws), job.sampler.plan.size)
        job = job.lengthened(min(blocks, MAX_BLOCKS))
    loop = _Loop(Workers(job, isinstance(data, ShardedRows)), stopping, started)
    if checkpoint is not None or jax.process_count() > 1:
        loop.resume(checkpoint, fingerprint(cls, job, mask))
    try:
        with reporting(progress if jax.process_index() == 0 else False) as report:
            return loop.finish(report, history)
    except KeyboardInterrupt:
        raise Interrupted(loop.estimate() if loop.usable else None) from None
    finally:
        loop.save()


def _placed(cls: FunctionClass, x: Any, shard: str) -> Any:
    one_of("shard", shard, ("auto", "blocks", "rows"))
    x = as_array("x", x)
    if shard == "auto" and isinstance(cls, Finite | Linear) and worth_streaming(x):
        shard = "rows" if 4 * x.size < accelerator_bytes() * jax.device_count() / 2 else shard
    if shard != "rows":
        return x
    if not isinstance(x, np.ndarray | jax.Array) or x.ndim != 2:
        raise InputError("shard='rows' needs a table that is an array, which may be memory-mapped")
    return ShardedRows(np.asarray(x), jax.devices())


class _Loop:
    """The blocks done so far. `state` is replaced whole, so Ctrl-C never finds it half changed."""

    def __init__(self, workers: Workers, stopping: Stopping, started: float) -> None:
        self.workers, self.job = workers, workers.job
        self.stopping, self.started = stopping, started
        self.state: tuple[int, Totals | None] = (0, None)
        self.file: Checkpoint | None = None
        self.saved = started

    @property
    def usable(self) -> bool:
        """Whether the blocks done make an estimate. Part of an enumeration is no random sample."""
        enumerating = self.job.sampler.plan.scheme == "exhaustive"
        return self.state[0] >= (
            self.job.blocks if enumerating else min(MIN_BLOCKS, self.job.blocks)
        )

    def estimate(self) -> Estimate:
        done, totals = self.state
        assert totals is not None
        return self.job.estimate(totals, done)

    def resume(self, path: str | os.PathLike[str] | None, job: dict[str, str]) -> None:
        file = None if path is None else Checkpoint(path, job)
        state = self.state if file is None else file.load()
        check_same({**job, "limits": (self.job.blocks, self.stopping), "checkpoints": state})
        self.state, self.file = state, file if jax.process_index() == 0 else None
        self.save()  # a path that cannot be written should fail before the work, not after

    def save(self) -> None:
        if self.file is not None:
            self.file.save(*self.state)
        self.saved = time.monotonic()

    def finish(self, report: Reporter, history: list[Estimate] | None) -> Estimate:
        stopping, size = self.stopping, self.job.sampler.plan.size
        first_look = ceil_div(self.job.bound.problem.usual_draws, size)
        milestone = self.job.blocks if self.job.sampler.plan.scheme == "exhaustive" else 4
        while True:
            done, totals = self.state
            goal, elapsed = self.job.blocks, time.monotonic() - self.started
            if done:
                found = self.estimate()
                if history is not None and done >= milestone:
                    history.append(found)
                    milestone = done * 3 // 2
                looking = next_look(done - 1, first_look) == done
                late = stopping.seconds is not None and gather(elapsed).max() >= stopping.seconds
                if done >= goal or (looking and stopping.reached(found)) or (late and self.usable):
                    if history is not None and not (history and history[-1] is found):
                        history.append(found)
                    return self._explained(found)
                shares = (stopping.target(found) / found.stderr) ** 2 if found.stderr else 0
                report(
                    found, min(1, max(done / goal, shares, elapsed / (stopping.seconds or np.inf)))
                )
            if stopping.has_target:
                goal = min(goal, next_look(done, first_look))
            if history is not None:
                goal = min(goal, milestone)
            done, more = self.workers.work(done, goal)
            totals = merge(totals, more)
            self.job.estimate(totals, done)  # refuses NaN before it can reach the checkpoint
            self.state = (done, totals)
            if time.monotonic() - self.saved > _SAVE_SECONDS:
                self.save()

    def _explained(self, found: Estimate) -> Estimate:
        if not self.stopping.has_target or found.stderr <= self.stopping.target(found):
            return found
        cause = "rounding allows no less" if self.stopping.reached(found) else "a limit came first"
        return dataclasses.replace(
            found, notes=(*found.notes, f"The error target was missed: {cause}.")
        )
