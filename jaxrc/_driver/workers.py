"""Shares a job's blocks among the local devices and the processes of `jax.distributed`."""

__lazy_modules__ = ["jax.experimental.multihost_utils"]

import dataclasses
import functools
from operator import itemgetter

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrc._core.compiling import compiled
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import ceil_div
from jaxrc._core.types import Array, PyTree, Scalar
from jaxrc._driver.identity import Identity, digest
from jaxrc._engine.job import Job, Sampler, span_moments
from jaxrc._engine.moments import Tally, Totals, merge, on_host, rescaled


class Workers:
    """Works through ranges of blocks. Every process gets the same totals.

    With `together`, the solver already spans all devices, and all processes take every block.
    """

    def __init__(self, job: Job, together: bool) -> None:
        devices = jax.local_devices()[: 1 if together or job.sampler.solver.on_host else None]
        self.gather = (lambda own: gather(own)[[jax.process_index()]]) if together else gather
        counts = self.gather(len(devices)).astype(int).ravel()
        self.workers, self.first = (
            int(counts.sum()),
            int(counts[: 0 if together else jax.process_index()].sum()),
        )
        if (share := ceil_div(job.blocks, self.workers)) < job.sampler.batch:
            job = job.resized(job.blocks, share)
        # Every process has to cut the blocks at the same places, whatever suits its own devices.
        batches, spans, self.units = self.gather((job.sampler.batch, job.span, job.binding.unit)).T
        self.batch = int(batches.max())
        self.span = self.batch * max(1, int(spans.min()) // self.batch)
        self.mesh = Mesh(np.array(devices), ("blocks",))
        if len(devices) > 1:
            with job.binding.precision():
                sampler = jax.device_put(job.sampler, NamedSharding(self.mesh, PartitionSpec()))
            job = dataclasses.replace(job, sampler=sampler)
        self.job = job

    def work(self, first: int, goal: int) -> tuple[int, Totals]:
        """Do one short round of the blocks from `first` toward `goal`. Returns where it ended."""
        start, local = first - first % self.batch, self.mesh.size
        span = min(self.span, self.batch * ceil_div(goal - start, self.batch * self.workers))
        ends = np.clip(start + span * np.arange(self.workers + 1), first, goal).astype(np.int32)
        own = ends[self.first :][: local + 1]
        if local == 1:
            totals = self.job.moments(*map(int, own))
        else:
            with self.job.binding.precision():
                each = _on_each(self.job.sampler, own[:-1], own[1:], mesh=self.mesh)
            tallies = (Tally(table, each.names) for table in np.asarray(each.table))
            totals = functools.reduce(merge, map(Tally.totals, tallies))
        if len(self.units) > 1:
            totals = self._merged(
                jax.tree.unflatten(jax.tree.structure(totals), gather(totals).T),
                self.units.tolist(),
            )
        return int(ends[-1]), totals

    def _merged(self, stacked: Totals, units: list[Scalar]) -> Totals:
        """Merge moments whose fields have one entry for each worker, each in a unit of its own."""
        rows = (on_host(jax.tree.map(itemgetter(row), stacked)) for row in range(len(units)))
        unit = float(self.job.binding.unit)
        return functools.reduce(
            merge, (rescaled(row, float(own), unit) for row, own in zip(rows, units, strict=True))
        )


def gather(numbers: PyTree) -> np.ndarray:
    """The leaves of `numbers` in every process, as float64 of shape (processes, leaves)."""
    own = np.array(jax.tree.leaves(numbers), np.float64)
    if jax.process_count() == 1 or not own.size:
        return own[None]
    # It would round float64 to float32, so the bits travel as integers.
    return np.ascontiguousarray(process_allgather(own.view(np.uint32))).view(np.float64)


def check_same(identity: Identity, settings: dict[str, object]) -> None:
    """Refuse to go on unless every process has the same job and `settings`."""
    words = [part if isinstance(part, str) else len(part) for part in identity.witness]
    things = {**identity.digests, "class or function": words, **settings}
    codes = gather([int(digest([repr(thing)])[:12], 16) for thing in things.values()])
    differences = [name for name, seen in zip(things, codes.T, strict=True) if np.ptp(seen)]
    if not differences:
        numbers = [part for part in identity.witness if not isinstance(part, str)]
        first = iter(gather(numbers)[0].tolist())
        theirs = jax.tree.map(
            lambda leaf: leaf if isinstance(leaf, str) else next(first), identity.witness
        )
        differ = gather(len(identity.differences(identity.digests, theirs))).any()
        differences = ["class or function"] * bool(differ)
    if differences:
        raise InputError(f"the processes were given different {', '.join(differences)}")


@compiled
def _on_each(sampler: Sampler, first: Array, stop: Array, *, mesh: Mesh) -> Tally:
    def own(sampler: Sampler, first: Array, stop: Array) -> Tally:
        return jax.tree.map(lambda leaf: leaf[None], span_moments(sampler, first[0], stop[0]))

    split = PartitionSpec("blocks")
    # With the check on, a gradient inside would be summed over the devices.
    return jax.shard_map(
        own, mesh=mesh, in_specs=(PartitionSpec(), split, split), out_specs=split, check_vma=False
    )(sampler, first, stop)
