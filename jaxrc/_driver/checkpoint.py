"""A run's progress as a small JSON file."""

import contextlib
import dataclasses
import hashlib
import os
from pathlib import Path

import msgspec

from jaxrc._core.errors import InputError
from jaxrc._core.files import replace_file
from jaxrc._driver import format1
from jaxrc._driver.identity import SETTINGS, Identity, Witness
from jaxrc._engine.job import Job
from jaxrc._engine.moments import Moments, Totals, rescaled
from jaxrc._signs import MAX_BLOCK, MIN_BLOCKS, Plan, Scheme

FORMAT = 2
_SIGNS = "signs or block size"
_MAX_BYTES = 2**24

type State = tuple[int, Totals]
"""The blocks done, and their moments."""


class _Header(msgspec.Struct):
    jaxrc_checkpoint: int


class _Saved(msgspec.Struct, forbid_unknown_fields=True):
    """`unit` turns the moments into means over examples. Apart, it keeps their squares in range."""

    job: dict[str, str]
    blocks: int
    moments: dict[str, tuple[int, float, float, float]]
    unit: float = 0.0
    witness: Witness = []

    def digest(self, format: int) -> str:
        fields = msgspec.structs.astuple(self)[: 3 if format == 1 else None]
        return hashlib.sha256(repr(fields).encode()).hexdigest()


class _File(_Header, forbid_unknown_fields=True):
    state: _Saved
    sha256: str


def stored_plan(path: str | os.PathLike[str], plan: Plan, asked: Scheme) -> Plan | None:
    """The plan to take in place of `plan`, so as to go on from the file. `load` checks the file."""
    with contextlib.suppress(OSError, ValueError, KeyError), Path(path).open("rb") as file:
        saved = msgspec.json.decode(file.read(_MAX_BYTES), type=_File).state
        own = _plan_of(saved, plan)
        if own != plan and asked in ("auto", own.scheme) and not _outgrows(plan, saved):
            return own
    return None


def _plan_of(saved: _Saved, like: Plan) -> Plan:
    scheme, size, *_ = saved.job[_SIGNS].split()
    if not 0 < int(size) <= MAX_BLOCK:
        raise ValueError(size)
    return dataclasses.replace(like, scheme=scheme, size=int(size))  # type: ignore[arg-type]


def _outgrows(plan: Plan, saved: _Saved) -> bool:
    """Whether starting again is better: to enumerate, or since larger blocks soon catch up."""
    own = _plan_of(saved, plan)
    larger = plan.scheme == own.scheme and plan.size > own.size
    return plan.exact or (larger and saved.blocks < 2 * MIN_BLOCKS)


class Checkpoint:
    """The file at `path`, for one job.

    Attributes:
        notes: What the user should know about the file, by topic.
    """

    def __init__(self, path: str | os.PathLike[str], identity: Identity, job: Job) -> None:
        self.path, self.identity, self.job = Path(path), identity, job
        self.notes: dict[str, str] = {}
        self._unverified: bytes | None = None
        self._outgrown: bytes | None = None

    def load(self) -> State:
        """The state in the job's unit. A damaged or foreign file is refused."""
        try:
            with self.path.open("rb") as file:
                text = file.read(_MAX_BYTES)
            if (
                not 1
                <= (found := msgspec.json.decode(text, type=_Header).jaxrc_checkpoint)
                <= FORMAT
            ):
                raise self._refusal(f"has format {found}, and this jaxrc reads up to {FORMAT}")
            read = msgspec.json.decode(text, type=_File)
        except FileNotFoundError:
            return 0, {}
        except OSError as error:
            raise self._refusal(f"cannot be read: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeError):
            raise self._refusal("is damaged, or is not a jaxrc checkpoint") from None
        saved, unit = read.state, float(self.job.binding.unit)
        if saved.digest(found) != read.sha256:
            raise self._refusal("is damaged: its checksum does not match")
        if found == 1:
            differences = format1.differences(saved.job, self.identity)
        else:
            differences = self.identity.differences(saved.job, saved.witness)
        if differences == [_SIGNS] and _outgrows(self.job.plan, saved):
            self._outgrown = text
            return 0, {}
        if differences:
            raise self._refusal(f"belongs to a job with different {', '.join(differences)}")
        totals = {name: Moments(*part) for name, part in saved.moments.items()}
        if found > 1 or not saved.blocks:
            totals, known = rescaled(totals, saved.unit, unit), SETTINGS in saved.job
            if known or not saved.blocks or format1.same_sets(totals, self.identity.cls, self.job):
                return saved.blocks, totals
            raise self._refusal(f"belongs to a job with different {SETTINGS}, or has wrong values")
        if verified := format1.verified(totals, self.identity.cls, self.job):
            return saved.blocks, verified
        self._unverified = text
        return 0, {}

    def start(self, state: State) -> None:
        """Save for the first time, so that a path that cannot be written fails before the work."""
        try:
            if self._unverified is not None:
                replace_file(kept := f"{self.path}.format1", self._unverified)
                self.notes["old"] = (
                    "The checkpoint had format 1, and its values could not be matched with this "
                    f"job's, so its draws were made again. The old file is kept as {kept!r}."
                )
            self._write(*state)
        except OSError as error:
            raise self._refusal(f"cannot be written: {error.strerror}") from None

    def save(self, state: State) -> None:
        """Replace the file. If that fails the old one stays, and so does the run."""
        try:
            self._write(*state)
            self.notes.pop("failed", None)
        except OSError as error:
            self.notes["failed"] = (
                f"The checkpoint {str(self.path)!r} could not be saved ({error.strerror}), so it "
                "holds fewer draws than this estimate."
            )

    def _write(self, blocks: int, totals: Totals) -> None:
        plan = self.job.plan
        if self._outgrown and blocks < (self.job.blocks if plan.exact else MIN_BLOCKS):
            return replace_file(self.path, self._outgrown)  # it is still the better result
        moments = {
            name: (int(m.units), float(m.pivot), float(m.offset), float(m.squares))
            for name, m in totals.items()
        }
        unit = float(self.job.binding.unit)
        saved = _Saved(self.identity.digests, blocks, moments, unit, self.identity.witness)
        replace_file(self.path, msgspec.json.encode(_File(FORMAT, saved, saved.digest(FORMAT))))

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"the checkpoint {str(self.path)!r} {cause}; choose another path")
