"""Read a table from a file or from standard input."""

import csv
import os
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.text import printable
from jaxrc.tables import _limits
from jaxrc.tables._binary import load_array, raw_parquet
from jaxrc.tables._columns import show
from jaxrc.tables._raw import RawTable
from jaxrc.tables._select import TableStream, row_spans, select, summarise
from jaxrc.tables._text import raw_text
from jaxrc.tables._words import END
from jaxrc.tables.options import TableOptions

_FORMATS = {".gz": "gzip", ".parquet": "parquet", ".pq": "parquet", ".npy": "npy", ".npz": "npz"}
_FAILURES = OSError, ValueError, EOFError, MemoryError, csv.Error, zlib.error, zipfile.BadZipFile
_FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True)
class Table:
    """What was read.

    `values` has shape (n, d). It is float64, except that NPY and NPZ arrays keep their dtype.
    `labels` is y, as (n,) float64. `summary` is safe to print.
    """

    values: np.ndarray
    names: tuple[str, ...] | None
    labels: np.ndarray | None
    summary: str
    _index: np.ndarray | None = None

    @cached_property
    def row_labels(self) -> np.ndarray | None:
        """What labelled the rows, as (n,) text. Made on demand, since it is slow for millions."""
        return None if self._index is None else np.frompyfunc(show, 1, 1)(self._index)


def table_format(path: str, options: TableOptions) -> str:
    """How the file will be read: as "text", "gzip", "parquet", "npy" or "npz"."""
    if options.input_format != "auto":
        return options.input_format
    return _FORMATS.get(os.path.splitext(path)[1].lower(), "text")


def read_table(path: str, options: TableOptions) -> Table:
    """The table in the file `path`, or on standard input if that is "-".

    Whatever could be read in two ways raises InputError, which names the flags that settle it.
    An NPY file stays mapped, unread and unchecked unless an option needs its values.
    """
    kind = table_format(path, options)
    with _refusals(path), _regular_file(path) as file:
        if options.array is not None and kind != "npz":
            raise InputError("--array is for NPZ files.")
        if options.lines is not None and kind not in ("text", "gzip"):
            raise InputError("--lines is for text files. Use --rows.")
        if kind in ("npy", "npz"):
            return _from_array(*load_array(file, kind == "npz", options.array), options)
        if kind == "parquet":
            whole = raw_parquet(file, END)
            columns = list(whole.chunks())
            raw = replace(whole, chunks=lambda: iter(columns))
        else:
            raw = raw_text(file, kind == "gzip", options)
        return _gather(raw, options, _FLOAT64)


def stream_table(path: str, options: TableOptions, chunk_cells: int = 1 << 24) -> TableStream:
    """A Parquet file of any size, to be read in float64 chunks of at most `chunk_cells` cells.

    The checks of `read_table` take one pass over the file, here. Only y and one byte a row stay in
    memory.
    """
    with _refusals(path):
        if table_format(path, options) != "parquet" or not os.path.isfile(path):
            raise InputError("Streaming needs a Parquet file on disk.")
        raw = raw_parquet(os.path.abspath(path), chunk_cells)
        return select(raw, options, _FLOAT64)[0]


def _gather(raw: RawTable, options: TableOptions, dtype: np.dtype) -> Table:
    stream, index = select(raw, options, dtype)
    (values,) = stream.chunks()
    return Table(values, stream.names, stream.labels, stream.summary, index())


def _from_array(values: np.ndarray, notes: tuple[str, ...], options: TableOptions) -> Table:
    rows, *more = row_spans(options, len(values))
    chooses = options.columns or options.drop_columns or options.label is not None or more
    alters = options.missing != "refuse" or options.missing_codes
    if not (chooses or alters or options.first_column == "labels"):
        values = values[rows.start : rows.stop]
        only = [f"only rows {options.rows[0]}"] if options.rows else []
        summary = summarise(values.shape, [*notes, f"dtype {values.dtype}", *only])
        return Table(values, None, None, summary)
    _limits.check_width(values.shape[1], _limits.COLUMNS)
    columns = list(np.asarray(values).T)
    raw = RawTable(len(columns), len(values), None, lambda: iter([columns]), notes, labelled=False)
    needs_nan = options.missing_codes and values.dtype.kind != "f"
    return _gather(raw, options, _FLOAT64 if needs_nan else values.dtype)


@contextmanager
def _regular_file(path: str) -> Iterator[str]:
    """The path, or that of a copy if it is a pipe, which can be read only once."""
    if path != "-" and os.path.isfile(path):
        yield path
        return
    if path == "-" and sys.stdin is None:
        raise InputError("It is closed.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = os.path.join(folder, "table")
        with (
            nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as pipe,
            open(copy, "wb") as file,
        ):
            limit = _limits.PIPE_BYTES
            if pipe.seekable():  # a file behind `<` is as good as a named one
                start = pipe.tell()
                limit = max(limit, pipe.seek(0, os.SEEK_END))
                pipe.seek(start)
            while piece := pipe.read(1 << 20):
                file.write(piece)
                if file.tell() > limit:
                    raise InputError(f"A pipe is limited to {limit:,} bytes. Save it as a file.")
        yield copy


@contextmanager
def _refusals(path: str) -> Iterator[None]:
    """Turn whatever a bad file raises into a printable InputError that names the file."""
    try:
        yield
    except _FAILURES as error:
        cause = getattr(error, "strerror", None) or str(error) or "It does not fit in memory."
        if isinstance(error, UnicodeError):
            cause = (
                "This is not text in the expected encoding. Name its encoding, as in --encoding "
                "cp1252 or --encoding utf-16, or its format with --input-format. Save a "
                "spreadsheet as CSV first."
            )
        name = "standard input" if path == "-" else path
        raise InputError(printable(f"{name}: {cause}")) from error
