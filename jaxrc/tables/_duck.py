"""DuckDB, confined to one local file."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxrc._errors import InputError


@contextmanager
def connect(path: str) -> Iterator[tuple[Any, str]]:
    """A connection that loads no extension, and a pattern that matches `path` and nothing else.

    Pass the pattern as a parameter. DuckDB's errors leave as InputError.
    """
    import duckdb

    path = os.path.realpath(path)  # an absolute path is never a URL
    pattern = glob.escape(path)
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": "",
    }
    try:
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            if connection.execute("FROM glob(?)", [pattern]).fetchall() != [(path,)]:
                raise InputError("DuckDB cannot open a file of this name. Rename it.")
            yield connection, pattern
    except duckdb.Error as error:
        raise InputError(str(error).splitlines()[0]) from error


def fetch(result: Any) -> list[np.ndarray]:
    """The DOUBLE and VARCHAR columns of a result, with NaN and "" for NULL."""
    return [
        np.ma.filled(column, "" if column.dtype == object else np.nan)
        for column in result.fetchnumpy().values()
    ]
