"""Writing a file so that a failure leaves the old one."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path


def replace_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Put `content` at `path`, or behind it if it is a symbolic link, in one step."""
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(prefix=".jaxrc-", dir=target.parent) as folder:
        with Path(folder, "new").open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, file.name)
        os.replace(file.name, target)
