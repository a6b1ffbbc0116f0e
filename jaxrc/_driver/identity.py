"""What ties a checkpoint, or a group of processes, to one job."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jaxrc._core.types import Array, ArrayLike
from jaxrc._data.matrix import Source
from jaxrc._data.stream import Stream
from jaxrc._engine.job import Job
from jaxrc.classes.base import FunctionClass, Precise
from jaxrc.sets import Set

type Witness = list[str | list[float]]

SETTINGS = "class or function"
_ROUNDING = 2e-5  # of a group's largest value: what another device or release may change


@dataclasses.dataclass(frozen=True)
class Identity:
    """Digests of the data and the signs, and the class's witness.

    None depends on how the rows are stored, how suprema are searched for or variance is reduced.
    """

    cls: FunctionClass
    digests: dict[str, str]
    witness: Witness
    precise: list[bool]

    @classmethod
    def of(cls, functions: FunctionClass, job: Job, mask: ArrayLike | None) -> "Identity":
        """Takes a pass over the data, and up to one more for the witness."""
        sample, plan = job.binding.sample, job.plan
        labels = (sample.y, None if mask is None else np.asarray(mask, bool))
        digests = {
            "data": digest(_rows(sample.x), ["2"], *map(numbers, labels)),
            "key": digest(numbers(sample.key)),
            "signs or block size": f"{plan.scheme} {plan.size}",
            "block_rows": str(plan.group_rows),
            "kind": job.binding.problem.kind,
            "law": job.binding.law.name,
            SETTINGS: digest(_settings(functions)),
        }
        with job.binding.precision():
            parts = functions.witness(sample)
        witness: Witness = [
            part if isinstance(part, str) else np.nan_to_num(part, True, 0, 0, 0).ravel().tolist()
            for part in parts
        ]
        return cls(functions, digests, witness, [isinstance(part, Precise) for part in parts])

    def differences(self, digests: dict[str, str], witness: Witness) -> list[str]:
        """The names of what another job has different."""
        digests = {SETTINGS: self.digests[SETTINGS]} | digests  # earlier files lack it
        found = [name for name, own in self.digests.items() if digests.get(name) != own]
        alike = len(witness) == len(self.witness)
        alike = alike and all(map(_agree, witness, self.witness, self.precise))
        return found if alike or {"data", SETTINGS} & {*found} else [*found, SETTINGS]


def sets_in(cls: FunctionClass) -> list[Set]:
    """The sets that the class holds."""
    nodes = jax.tree.leaves(cls, lambda node: isinstance(node, Set))
    return [node for node in nodes if isinstance(node, Set)]


def _settings(cls: FunctionClass) -> Iterator[str | bytes]:
    """Its radii and sets. A witness of these can miss what only a later transform brings out."""
    yield _rounded([leaf for leaf in jax.tree.leaves(cls) if isinstance(leaf, float)])
    for each in sets_in(cls):
        yield type(each).__name__
        arrays = float | int | np.ndarray | jax.Array
        yield from (_rounded(value) for value in vars(each).values() if isinstance(value, arrays))


def _rounded(values: ArrayLike) -> bytes:
    """To float32's digits, so that it does not matter in which type a number was written."""
    digits, powers = np.frexp(np.asarray(values, np.float64))
    return np.ldexp(digits.astype(np.float32), powers, dtype=np.float64).tobytes()


def _agree(a: str | list[float], b: str | list[float], precise: bool) -> bool:
    if isinstance(a, str) or isinstance(b, str) or len(a) != len(b):
        return a == b
    size = np.abs(a).max()
    size = min(size, np.ptp(a) + 1e-7 * size) if precise else size
    return np.allclose(a, b, 0, _ROUNDING * size)


def digest(*streams: Iterable[str | bytes | np.ndarray]) -> str:
    """SHA-256 of some lines of text and pieces of data."""
    found = hashlib.sha256()
    for stream in streams:
        for piece in stream:
            found.update(f"{piece}\n".encode() if isinstance(piece, str) else piece)  # type: ignore[arg-type]
    return found.hexdigest()


def numbers(value: ArrayLike | None) -> list[str | bytes]:
    """An array's shape and values, whatever its dtype."""
    return (
        ["None"]
        if value is None
        else [str(np.shape(value)), np.asarray(value, np.float64).tobytes()]
    )


def _rows(x: Array | Source) -> Iterator[str | np.ndarray]:
    """The same bytes for the same dense table, however it is stored or chunked."""
    yield f"{x.shape} {x.dtype}"
    rows = x if isinstance(x, Source) else Stream.of_array(np.asarray(x).reshape(len(x), -1))
    for piece in rows.contents():
        yield np.ascontiguousarray(piece).view(np.uint8)
