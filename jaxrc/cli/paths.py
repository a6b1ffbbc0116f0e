"""Refuses, before any work, a file that could not be written or that would replace an input."""

import contextlib
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from importlib.machinery import PathFinder

from jaxrc._core.errors import InputError
from jaxrc.cli.settings import Settings

_WRITTEN = {"output": (".json", ".csv"), "plot": (".png", ".svg"), "checkpoint": ()}
_RESULT = re.compile(rb'format,version,command,|\n  "command": "')  # in a saved CSV or JSON
_ENDS = 2**16


def check_paths(settings: Settings) -> None:
    """Check --output, --plot and --checkpoint against the inputs and each other."""
    flat = settings.flat()
    used = {_identity(path): what for what, path in _inputs(settings)}
    for key, suffixes in _WRITTEN.items():
        if (path := flat.get(key)) is None:
            continue
        if suffixes and os.path.splitext(path)[1].lower() not in suffixes:
            raise InputError(f"--{key} must end in {' or '.join(suffixes)}, got {path!r}")
        if what := used.get(_identity(path)):
            raise InputError(f"--{key} {path!r} would overwrite {what}")
        used[_identity(path)] = f"the file of --{key}"
        if cause := _unwritable(path):
            raise InputError(f"--{key} {path!r} cannot be written: {cause}")
    if "output" in flat and _is_pipe(flat.get("file")) and _holds_other_data(flat["output"]):
        raise InputError(
            f"--output {flat['output']!r} would overwrite a file that is no jaxrc result, and may "
            "be what the pipe carries: remove it first, or choose another name"
        )


def _inputs(settings: Settings) -> Iterator[tuple[str, str | int]]:
    """Each file that the command reads, in words and as a path or a descriptor."""
    flat = settings.flat()
    if "file" in flat:
        yield "the table", 0 if flat["file"] == "-" else flat["file"]
    if settings.config is not None:
        yield "the config", str(settings.config)
    yield from (("a file of --compare", path) for path in flat.get("compare", ()))
    named = (flat.get(key, "") for key in ("model", "learner"))
    for name in (*named, *flat.get("loss", ()), *flat.get("peers", ())):
        folders = [*sys.path, *settings.module_folders]
        for part in name.strip().partition(":")[0].split("."):  # nothing is imported yet
            if spec := PathFinder.find_spec(part, folders):
                folders = list(spec.submodule_search_locations or ())
                yield f"the module of {name!r}", spec.origin or ""


def _identity(path: str | int) -> object:
    """Equal for every name of one file, whether or not it exists yet."""
    try:
        found = os.stat(path)
    except OSError:
        return path if isinstance(path, int) else os.path.realpath(path)
    return found.st_dev, found.st_ino


def _unwritable(path: str) -> str | None:
    try:
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(os.stat(path).st_mode):
                return "it is not a regular file"
            if not os.access(path, os.W_OK):
                return "it is read-only"
        with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.realpath(path))):
            return None
    except OSError as error:
        return "its folder is missing" if isinstance(error, FileNotFoundError) else error.strerror


def _is_pipe(path: str | None) -> bool:
    with contextlib.suppress(OSError):
        return path is not None and stat.S_ISFIFO(os.stat(0 if path == "-" else path).st_mode)
    return False


def _holds_other_data(path: str) -> bool:
    if not os.path.exists(path) or not (size := os.path.getsize(path)):
        return False
    with open(path, "rb") as file:
        head = file.read(_ENDS)
        file.seek(max(size - _ENDS, 0))
        return not _RESULT.search(head + file.read())
