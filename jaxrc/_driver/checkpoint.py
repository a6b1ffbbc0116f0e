"""A run's progress as a small JSON file."""

import hashlib
import os
import tempfile
from pathlib import Path

import msgspec

from jaxrc._core.errors import InputError
from jaxrc._engine.job import Totals
from jaxrc._engine.moments import Moments

FORMAT = 1
_MAX_BYTES = 2**20


class _Header(msgspec.Struct):
    jaxrc_checkpoint: int


class _State(msgspec.Struct, forbid_unknown_fields=True):
    job: dict[str, str]
    blocks: int
    moments: dict[str, tuple[int, float, float, float]]

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.job, self.blocks, self.moments)).encode()).hexdigest()


class _File(_Header, forbid_unknown_fields=True):
    state: _State
    sha256: str


class Checkpoint:
    """The file at `path`, for the job with the fingerprint `job`."""

    def __init__(self, path: str | os.PathLike[str], job: dict[str, str]) -> None:
        self.path, self.job = Path(path), job

    def load(self) -> tuple[int, Totals | None]:
        """The blocks done and their moments. A damaged or foreign file is refused."""
        try:
            with self.path.open("rb") as file:
                text = file.read(_MAX_BYTES)
            if (found := msgspec.json.decode(text, type=_Header).jaxrc_checkpoint) != FORMAT:
                raise self._refusal(f"has format {found}, and this jaxrc reads format {FORMAT}")
            saved = msgspec.json.decode(text, type=_File)
        except FileNotFoundError:
            return 0, None
        except OSError as error:
            raise self._refusal(f"cannot be read: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeError):
            raise self._refusal("is damaged, or is not a jaxrc checkpoint") from None
        state = saved.state
        if state.digest != saved.sha256:
            raise self._refusal("is damaged: its checksum does not match")
        if differences := [name for name in self.job if state.job.get(name) != self.job[name]]:
            raise self._refusal(f"belongs to a job with different {', '.join(differences)}")
        return state.blocks, {name: Moments(*part) for name, part in state.moments.items()} or None

    def save(self, blocks: int, totals: Totals | None) -> None:
        """Replace the file in one step, so that a crash leaves either the old one or the new."""
        moments = {
            name: (m.units, m.pivot, m.offset, m.squares) for name, m in (totals or {}).items()
        }
        state = _State(self.job, blocks, moments)
        try:
            with tempfile.TemporaryDirectory(prefix=".jaxrc-", dir=self.path.parent) as folder:
                with Path(folder, "new").open("wb") as file:
                    file.write(msgspec.json.encode(_File(FORMAT, state, state.digest)))
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(file.name, self.path)
        except OSError as error:
            raise self._refusal(f"cannot be written: {error.strerror}") from None

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"the checkpoint {str(self.path)!r} {cause}; choose another path")
