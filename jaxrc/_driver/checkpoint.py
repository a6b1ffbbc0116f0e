"""A run's progress as a small JSON file."""

import hashlib
import os
from pathlib import Path

import msgspec

from jaxrc._core.errors import InputError
from jaxrc._core.files import replace_file
from jaxrc._driver import format1
from jaxrc._driver.identity import Identity, Witness
from jaxrc._engine.job import Job
from jaxrc._engine.moments import Moments, Totals, rescaled

FORMAT = 2
_OTHER_DRAWS = (
    " (a short run takes smaller blocks, which a longer one cannot continue: to leave room for "
    "more draws, start with rtol, seconds or at least 2**20 draws)"
)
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


class Checkpoint:
    """The file at `path`, for one job.

    Attributes:
        notes: What the user should know about the file, by topic.
    """

    def __init__(self, path: str | os.PathLike[str], identity: Identity, job: Job) -> None:
        self.path, self.identity, self.job = Path(path), identity, job
        self.notes: dict[str, str] = {}
        self._unverified: bytes | None = None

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
        if differences:
            hint = _OTHER_DRAWS if differences == ["signs or block size"] else ""
            raise self._refusal(f"belongs to a job with different {', '.join(differences)}{hint}")
        totals = {name: Moments(*part) for name, part in saved.moments.items()}
        if found > 1 or not saved.blocks:
            return saved.blocks, rescaled(totals, saved.unit, unit)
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
        moments = {
            name: (int(m.units), float(m.pivot), float(m.offset), float(m.squares))
            for name, m in totals.items()
        }
        unit = float(self.job.binding.unit)
        saved = _Saved(self.identity.digests, blocks, moments, unit, self.identity.witness)
        replace_file(self.path, msgspec.json.encode(_File(FORMAT, saved, saved.digest(FORMAT))))

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"the checkpoint {str(self.path)!r} {cause}; choose another path")
