"""Read a table from a file or from standard input."""

__lazy_modules__ = ["jaxrc.tables._formats", "jaxrc.tables._select"]  # Polars is slow to import

import csv
import os
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.text import printable
from jaxrc.tables import _limits
from jaxrc.tables._formats import load
from jaxrc.tables._raw import Block, LabelUse, RawTable, TableStream, row_spans
from jaxrc.tables._select import select
from jaxrc.tables._words import choose, quote, summarise
from jaxrc.tables.options import TableOptions

_FORMATS = {".gz": "gzip", ".pq": "parquet", ".ndjson": "jsonl"}
_FORMATS |= {f".{kind}": kind for kind in ("parquet", "npy", "npz", "jsonl", "arff")}
_FORMATS |= dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel")
_ONLY_FOR = {"array": ["npz"], "sheet": ["excel"], "lines": ["text", "gzip", "excel"]}
_FAILURES = OSError, ValueError, EOFError, MemoryError, csv.Error, zlib.error, zipfile.BadZipFile


@dataclass(frozen=True)
class Table:
    """What was read.

    `values` has shape (n, d). It is float64, except that NPY and NPZ arrays keep their dtype.
    `labels` is y, as (n,) float64. `summary` is safe to print.

    Example:
        >>> np.save("t.npy", np.eye(3))
        >>> jaxrc.tables.read_table("t.npy", jaxrc.tables.TableOptions()).values.shape
        (3, 3)
    """

    values: np.ndarray
    names: tuple[str, ...] | None
    labels: np.ndarray | None
    summary: str
    _index: Callable[[], np.ndarray] | None = None

    @cached_property
    def row_labels(self) -> np.ndarray | None:
        """What labelled the rows, as (n,) text. Made on demand, since it is slow for millions."""
        return self._index() if self._index else None


def table_format(path: str, options: TableOptions) -> str:
    """How the file will be read: one of the values of `input_format`."""
    found = _FORMATS.get(os.path.splitext(path)[1].lower(), "text")
    return found if options.input_format == "auto" else options.input_format


def read_table(path: str, options: TableOptions, y: LabelUse = "any") -> Table:
    """The table in the file `path`, or on standard input if that is "-".

    Whatever could be read in two ways raises InputError, which names the flags that settle it.
    `y` says what the labels are for: "classes" become 0, 1, 2, ..., and two "signs" −1 and +1.

    Example:
        >>> np.savetxt("t.csv", [[1.5, 20], [-2.5, 10]], "%g", ",", header="a,y")
        >>> jaxrc.tables.read_table("t.csv", jaxrc.tables.TableOptions(label="y"), "signs").summary
        "Read 2 rows of 1 column; y from column 2 ('y'), 10 as -1, 20 as +1."
    """
    kind, dtype = table_format(path, options), np.dtype(float)
    with _refusals(path, options), _regular_file(path) as file:
        if kind in ("npy", "npz"):
            values, notes = _array(file, kind == "npz", options.array)
            rows, *more = row_spans(options.rows, len(values))
            asked = options.columns, options.drop_columns, options.label, options.by, more
            alters = options.missing not in ("auto", "refuse", "keep") or options.missing_codes
            if not (any(asked) or alters or options.first_column == "labels"):
                values = values[rows.start : rows.stop]  # still mapped, and unread
                notes += [f"dtype {values.dtype}", *(f"only rows {x}" for x in options.rows or ())]
                return Table(values, None, None, summarise(values.shape, notes))
            _limits.check(values.shape[1], _limits.COLUMNS, "columns")
            if values.dtype.kind == "f" or not (options.missing_codes or options.by):
                dtype = values.dtype
            blocks = [Block(np.asarray(values, dtype))].__iter__
            raw = RawTable((len(values), values.shape[1]), None, blocks, (*notes,), labelled=False)
        else:
            raw = load(file, kind, options)
        stream, index = select(raw, options, y)
        values, chunks = np.empty(stream.shape, dtype), list(stream.chunks())
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(np.copyto, np.split(values, np.cumsum([*map(len, chunks)])), chunks))
        return Table(values, stream.names, stream.labels, stream.summary, index)


def stream_table(
    path: str, options: TableOptions, chunk_cells: int = 1 << 24, y: LabelUse = "any"
) -> TableStream:
    """A Parquet file of any size, checked in one pass, to be read `chunk_cells` cells at a time.

    Example:
        >>> import polars
        >>> polars.DataFrame({"a": [0.5, 1.5, 0.25]}).write_parquet("t.parquet")
        >>> jaxrc.tables.stream_table("t.parquet", jaxrc.tables.TableOptions()).shape
        (3, 1)
    """
    with _refusals(path, options):
        if table_format(path, options) != "parquet" or not os.path.isfile(path):
            raise InputError("Streaming needs a Parquet file on disk.")
        return select(load(path, "parquet", options, chunk_cells), options, y)[0]


def _array(path: str, zipped: bool, name: str | None) -> tuple[np.ndarray, list[str]]:
    """The 2-D array of an NPY file, mapped and unread, or of an NPZ file, and notes about it."""
    if zipped:
        with zipfile.ZipFile(path) as file:
            members = {each.filename.removesuffix(".npy"): each for each in file.infolist()}
            name = choose("array", name, list(members))
            _limits.check_unpacked(2 * members[name].file_size, os.path.getsize(path))
            values = np.lib.format.read_array(file.open(members[name]), allow_pickle=False)
    else:
        values = np.lib.format.open_memmap(path, mode="r")
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.size:
        raise InputError(
            "A table is an array of real numbers with one or two axes and at least one value. "
            f"This one has shape {values.shape} and dtype {values.dtype}."
        )
    return (values[:, None] if values.ndim == 1 else values), [f"array {quote(name)}"] * zipped


@contextmanager
def _regular_file(path: str) -> Iterator[str]:
    """The path, or that of a copy if it is a pipe, which can be read only once."""
    if path != "-" and os.path.isfile(path):
        yield path
        return
    if path == "-" and sys.stdin is None:
        raise InputError("It is closed.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source = nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")  # noqa: SIM115
        with source as pipe, open(copy := os.path.join(folder, "table"), "wb") as file:
            limit = _limits.PIPE_BYTES
            if pipe.seekable():  # a file behind `<` is as good as a named one
                start, limit = pipe.tell(), max(limit, pipe.seek(0, os.SEEK_END))
                pipe.seek(start)
            while piece := pipe.read(1 << 20):
                if file.write(piece) and file.tell() > limit:
                    raise InputError(f"A pipe is limited to {limit:,} bytes. Save it as a file.")
        yield copy


@contextmanager
def _refusals(path: str, options: TableOptions) -> Iterator[None]:
    """Refuse unfit options, and turn what a bad file raises into an InputError that names it."""
    try:
        for name, kinds in _ONLY_FOR.items():
            if getattr(options, name) is not None and table_format(path, options) not in kinds:
                raise InputError(f"--{name} is only for these formats: {', '.join(kinds)}.")
        try:
            "a".encode(options.encoding)
        except LookupError as error:
            raise InputError(f"--encoding {quote(options.encoding)} is unknown.") from error
        yield
    except _FAILURES as error:
        cause = getattr(error, "strerror", None) or str(error) or "It does not fit in memory."
        if isinstance(error, UnicodeError):
            cause = (
                "This is not text in the expected encoding. Name its encoding, as in --encoding "
                "cp1252 or --encoding utf-16, or its format with --input-format."
            )
        name = "standard input" if path == "-" else path
        raise InputError(printable(f"{name}: {cause}")) from error
