"""JAX's persistent cache of compiled programs, kept private, whole and small.

JAX never replaces a damaged entry, and with zstd it may not even notice one. Its own size limit
waits on a lock and reads the whole folder for each new entry. So both are seen to here, without a
lock: a run that loses an entry to another compiles it again.
"""

__lazy_modules__ = ["jax", "platformdirs"]

import contextlib
import os
import re
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs

MOST_BYTES = 2**26
_LEAST_BYTES = 2**15  # what an entry counts for, which bounds their number too
_FAULT = "Error (reading|writing) persistent compilation cache"
_SETTINGS = {
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_persistent_cache_enable_xla_caches": "none",  # files that would escape the checks
}


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Keep what is compiled in here for later runs. It changes JAX's settings for the process."""
    given = jax.config.values
    taken = given["jax_compilation_cache_dir"] or not given["jax_enable_compilation_cache"]
    if taken or os.environ.get("JAXRC_NO_CACHE") or not (folder := private_folder()):
        yield
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    for name, value in _SETTINGS.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    with _hushed() as faults:
        try:
            yield
        finally:
            if not any("writing" in fault for fault in faults):  # that may leave half an entry
                with contextlib.suppress(OSError):
                    seal(folder)


@contextlib.contextmanager
def _hushed() -> Iterator[list[str]]:
    """JAX's warnings about its cache go to this list, and others where they did before."""
    faults, show = list[str](), warnings.showwarning

    def sort(message: Warning | str, *where: Any) -> None:
        if re.match(_FAULT, str(message)):
            faults.append(str(message))
        else:
            show(message, *where)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _FAULT)
        warnings.showwarning = sort  # type: ignore[assignment]
        yield faults


def private_folder() -> Path | None:
    """The cache's folder, with only sound entries in it; or None if it is not the user's alone.

    Entries are machine code, and hold the constants of a user's functions.
    """
    try:
        folder = platformdirs.user_cache_path("jaxrc", appauthor=False).resolve()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
            return None
        seals = set(folder.glob("*-cache.*"))
        for entry in folder.glob("*-cache"):
            with contextlib.suppress(FileNotFoundError):
                if entry.is_file() and (own := _seal_of(entry)) in seals:
                    seals.remove(own)
                else:
                    entry.unlink()
        for stale in seals:
            stale.unlink(missing_ok=True)
    except (OSError, RuntimeError):  # the second, for a user with no home
        return None
    return folder


def seal(folder: Path) -> None:
    """Drop the oldest entries that are over the limit, and vouch for the new ones."""
    sealed = {path.stem for path in folder.glob("*-cache.*")}
    entries = {entry: entry.stat() for entry in folder.glob("*-cache")}
    room = MOST_BYTES
    for entry in sorted(entries, key=lambda entry: -entries[entry].st_mtime):
        room -= max(entries[entry].st_size, _LEAST_BYTES)
        if room < 0:
            entry.unlink(missing_ok=True)
        elif entry.name not in sealed:
            _seal_of(entry).touch()


def _seal_of(entry: Path) -> Path:
    """An empty file whose name holds the entry's checksum."""
    return entry.with_name(f"{entry.name}.{zlib.crc32(entry.read_bytes()):08x}")
