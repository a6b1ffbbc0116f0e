"""`jaxrc.run`: the engine in short calls from the host."""

import dataclasses
import math
import os
import time
from typing import Literal

import jax
import numpy as np

from jaxrc._core.checks import count, one_of
from jaxrc._core.device import Profile, profile, using
from jaxrc._core.errors import InputError, Interrupted
from jaxrc._core.keys import Key
from jaxrc._core.numerics import ceil_div
from jaxrc._core.results import Estimate
from jaxrc._core.tracing import is_staging
from jaxrc._core.types import ArrayLike
from jaxrc._data.sample import Data, as_array, column_names
from jaxrc._data.sharded import ShardedRows
from jaxrc._data.stream import worth_streaming
from jaxrc._driver.checkpoint import Checkpoint, State, stored_plan
from jaxrc._driver.identity import Identity
from jaxrc._driver.progress import Reporter, reporting
from jaxrc._driver.stopping import Stopping, next_look
from jaxrc._driver.workers import Workers, check_same, gather
from jaxrc._engine.bind import Binding, bind
from jaxrc._engine.job import Job
from jaxrc._engine.moments import merge
from jaxrc._signs import MAX_BLOCKS, MIN_BLOCKS, LawName, Plan, Scheme
from jaxrc.classes.base import FunctionClass, check_class

_SAVE_SECONDS = 1.0
_TRACED = "jaxrc.run cannot go under a JAX transform; use jaxrc.estimate there"


def run(
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None = None,
    *,
    key: Key,
    draws: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seconds: float | None = None,
    signs: Scheme = "auto",
    law: LawName = "rademacher",
    mask: ArrayLike | None = None,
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
        cls, x, y, key, signs, law, mask, block_rows: As for `estimate`.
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

    Example:
        >>> x = np.random.default_rng(0).standard_normal((32, 2))
        >>> found = jaxrc.run(jaxrc.Finite(), x, key=0, rtol=0.01)
        >>> found.stderr <= 0.01 * found.value
        True
    """
    started, stopping = time.monotonic(), Stopping(rtol, atol, seconds)
    if is_staging():
        raise InputError(_TRACED)
    # How a table is tiled and stored must not differ between processes.
    memory = int(gather(profile().memory).min())
    with using(profile() if memory == profile().memory else Profile.of(memory)):
        data = _placed(cls, x, shard)
        binding = bind(cls, data, y, key=key, mask=mask, law=law)
        if binding.sample.traced:
            raise InputError(_TRACED)
        binding = dataclasses.replace(binding, columns=column_names(x))
        job = _planned(binding, stopping, draws, signs, block_rows)
        if checkpoint is not None and (stored := stored_plan(checkpoint, job.plan, signs)):
            job = _continued(job, stored)
        workers = Workers(job, isinstance(data, ShardedRows))
        loop = _Loop(workers, Stopping() if job.plan.exact else stopping, started)
        if checkpoint is not None or jax.process_count() > 1:
            loop.resume(checkpoint, Identity.of(cls, job, mask), job)
        try:
            with reporting(progress if jax.process_index() == 0 else False) as report:
                try:
                    loop.finish(report, history)
                finally:
                    loop.save()
        except KeyboardInterrupt:
            stop = Interrupted(loop.explained() if loop.usable else None)
            if loop.file and loop.state[0]:
                stop.add_note(f"the checkpoint holds {job.plan.draws(loop.state[0]):,} draws")
            raise stop from None
        return loop.explained(finished=True)


def _planned(
    binding: Binding, stopping: Stopping, draws: int | None, signs: Scheme, block_rows: int
) -> Job:
    if not stopping.open_ended:
        return Job.of(binding, draws, signs, block_rows=block_rows)
    # Larger blocks than usual, since an open-ended run tends to be long.
    usual = binding.problem.usual_draws * (8 if binding.problem.largest_block > 1 else 1)
    most = math.inf if draws is None else count("draws", draws)
    job = Job.of(binding, int(min(usual, most)), signs, block_rows=block_rows)
    blocks = math.ceil(min(most / job.plan.size, MAX_BLOCKS))
    return job if job.plan.exact else job.resized(blocks, blocks)


def _continued(job: Job, plan: Plan) -> Job:
    """The job's draws, on the plan that a checkpoint began with."""
    if plan.exact:
        return Job.of(job.binding, None, plan.scheme, block_rows=plan.group_rows)
    blocks = min(ceil_div(job.plan.draws(job.blocks), plan.size), MAX_BLOCKS)
    return Job.planned(job.binding, plan, blocks, plan.group_rows == 1)


def _placed(cls: FunctionClass, data: Data, shard: str) -> Data:
    check_class(cls)
    one_of("shard", shard, ("auto", "blocks", "rows"))
    x = as_array("x", data)
    if shard == "auto" and cls.takes_sources and worth_streaming(x):
        shard = "rows" if 4 * x.size < profile().memory * jax.device_count() / 2 else shard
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
        self.state: State = (0, {})
        self.file: Checkpoint | None = None
        self.saved = started

    @property
    def usable(self) -> bool:
        """Whether the blocks done make an estimate. Part of an enumeration is no random sample."""
        return self.state[0] >= min(
            self.job.blocks, math.inf if self.job.plan.exact else MIN_BLOCKS
        )

    def resume(self, path: str | os.PathLike[str] | None, identity: Identity, job: Job) -> None:
        check_same(identity, {"limits": (job.blocks, self.stopping)})
        file = None if path is None else Checkpoint(path, identity, job)
        self.state = self.state if file is None else file.load()
        check_same(identity, {"checkpoints": self.state[0]})
        if file is not None and jax.process_index() == 0:
            file.start(self.state)
            self.file = file

    def save(self) -> None:
        if self.file is not None:
            self.file.save(self.state)
        self.saved = time.monotonic()

    def finish(self, report: Reporter, history: list[Estimate] | None) -> None:
        stopping, size = self.stopping, self.job.plan.size
        first_look = ceil_div(self.job.binding.problem.usual_draws, size)
        milestone = self.job.blocks if self.job.plan.exact else 4
        while True:
            done, totals = self.state
            goal, elapsed = self.job.blocks, time.monotonic() - self.started
            if done:
                found = self.job.estimate(totals, done)
                if history is not None and done >= milestone:
                    history.append(found)
                    milestone = done * 3 // 2
                looking = next_look(done - 1, first_look) == done
                late = stopping.seconds is not None and gather(elapsed).max() >= stopping.seconds
                if done >= goal or (looking and stopping.reached(found)) or (late and self.usable):
                    if history is not None and not (history and history[-1] is found):
                        history.append(found)
                    return
                shares = (stopping.target(found) / float(found.stderr)) ** 2 if found.stderr else 0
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

    def explained(self, finished: bool = False) -> Estimate:
        """The estimate so far, with notes on a missed target and on the checkpoint."""
        found, stopping = self.job.estimate(*self.state[::-1]), self.stopping
        notes = list(self.file.notes.values() if self.file else ())
        if finished and stopping.has_target and found.stderr > stopping.target(found):
            cause = "rounding allows no less" if stopping.reached(found) else "a limit came first"
            notes.insert(0, f"The error target was missed: {cause}.")
        return dataclasses.replace(found, notes=(*found.notes, *notes))
