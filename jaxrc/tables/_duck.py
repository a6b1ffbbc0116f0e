"""DuckDB, confined to one local file."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrc._core.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@contextmanager
def connect(path: str) -> Iterator[tuple["DuckDBPyConnection", str]]:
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
            connection.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")
            if connection.execute("FROM glob(?)", [pattern]).fetchall() != [(path,)]:
                raise InputError("DuckDB cannot open a file of this name. Rename it.")
            yield connection, pattern
    except duckdb.Error as error:
        raise InputError(str(error).splitlines()[0]) from error


def fetch(result: "DuckDBPyConnection") -> list[np.ndarray]:
    """The columns of numbers, times and text in a result, with NaN, NaT and "" for NULL."""
    null: dict[str, float | str | np.generic] = {
        "f": np.nan,
        "M": np.datetime64("NaT", "us"),
        "O": "",
    }
    return [np.ma.filled(x, null[x.dtype.kind]) for x in result.fetchnumpy().values()]
