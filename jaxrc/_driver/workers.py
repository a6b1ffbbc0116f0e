"""Shares a job's blocks among the local devices and the processes of `jax.distributed`."""

import dataclasses
import functools
import hashlib
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrc._core.errors import InputError
from jaxrc._core.numerics import ceil_div, floor_pow2
from jaxrc._engine.job import Job, Sampler, Totals, merge, on_host, span_moments
from jaxrc._engine.moments import Moments


class Workers:
    """Works through ranges of blocks. Every process gets the same totals.

    With `together`, the solver already spans all devices, and all processes take every block.
    """

    def __init__(self, job: Job, together: bool) -> None:
        alone = together or job.sampler.solver.on_host
        self.devices = jax.local_devices()[: 1 if alone else None]
        self.processes = 1 if together else jax.process_count()
        self.rank = 0 if together else jax.process_index()
        sampler, share = job.sampler, ceil_div(job.blocks, self.processes * len(self.devices))
        if share < sampler.batch < job.blocks + 1 and self.processes * len(self.devices) > 1:
            sampler = dataclasses.replace(sampler, batch=floor_pow2(share))
        self.mesh = Mesh(np.array(self.devices), ("blocks",))
        if len(self.devices) > 1:
            with job.bound.precision():
                sampler = jax.device_put(sampler, NamedSharding(self.mesh, PartitionSpec()))
        self.job = dataclasses.replace(job, sampler=sampler)

    def work(self, first: int, goal: int) -> tuple[int, Totals]:
        """Do one short round of the blocks from `first` toward `goal`. Returns where it ended."""
        batch, local = self.job.sampler.batch, len(self.devices)
        start, workers = first - first % batch, local * self.processes
        span = min(self.job.span, batch * ceil_div(goal - start, batch * workers))
        ends = np.clip(start + span * np.arange(workers + 1), first, goal)
        own = ends[self.rank * local :][: local + 1]
        if local == 1:
            totals = on_host(self.job.moments(*map(int, own)))
        else:
            with self.job.bound.precision():
                each = _on_each(self.job.sampler, np.int32(own[:-1]), np.int32(own[1:]), self.mesh)
            totals = _merge_rows(jax.device_get(jax.block_until_ready(each)))
        if self.processes > 1:
            totals = _merge_rows(jax.tree.unflatten(jax.tree.structure(totals), gather(totals).T))
        return int(ends[-1]), totals


def gather(numbers: Any) -> np.ndarray:
    """The leaves of `numbers` in every process, as float64 of shape (processes, leaves)."""
    own = np.array(jax.tree.leaves(numbers), np.float64)
    if jax.process_count() == 1:
        return own[None]
    from jax.experimental.multihost_utils import process_allgather

    # It would round float64 to float32, so the bits travel as integers.
    return np.ascontiguousarray(process_allgather(own.view(np.uint32))).view(np.float64)


def check_same(things: dict[str, Any]) -> None:
    """Refuse to go on unless every process has the same `things`."""
    codes = [
        int(hashlib.sha256(repr(thing).encode()).hexdigest()[:12], 16) for thing in things.values()
    ]
    found = gather(codes)
    if differences := [name for name, seen in zip(things, found.T, strict=True) if np.ptp(seen)]:
        raise InputError(f"the processes were given different {', '.join(differences)}")


@functools.partial(jax.jit, static_argnames="mesh")
def _on_each(sampler: Sampler, first: Any, stop: Any, mesh: Mesh) -> Totals:
    def own(sampler: Sampler, first: jax.Array, stop: jax.Array) -> Totals:
        return jax.tree.map(lambda leaf: leaf[None], span_moments(sampler, first[0], stop[0]))

    split = PartitionSpec("blocks")
    # With the check on, a gradient inside would be summed over the devices.
    return jax.shard_map(
        own, mesh=mesh, in_specs=(PartitionSpec(), split, split), out_specs=split, check_vma=False
    )(sampler, first, stop)


def _merge_rows(stacked: Totals) -> Totals:
    """Merge moments whose fields have one entry for each worker."""
    rows = (
        {
            name: Moments(*(part[row] for part in moments)).on_host()
            for name, moments in stacked.items()
        }
        for row in range(len(stacked["value"].units))
    )
    return functools.reduce(merge, rows)
