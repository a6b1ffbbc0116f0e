"""Parquet, NPY and NPZ files."""

import json
import os
import re
from collections.abc import Iterator

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc.tables import _duck, _limits
from jaxrc.tables._cells import parse
from jaxrc.tables._raw import RawTable
from jaxrc.tables._words import END, flag, listing, quote

_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")
_QUERY_COLUMNS = 25_000  # DuckDB takes 25 kB for each column of a query


def raw_parquet(path: str, chunk_cells: int) -> RawTable:
    """The table in a Parquet file, in chunks of about `chunk_cells` cells."""
    _check_footer(path)
    with _duck.connect(path) as (connection, pattern):
        fields, size, pandas = (
            connection.execute(query, [pattern]).fetchall()
            for query in (
                # DESCRIBE takes time that grows with the square of the columns.
                "SELECT name, duckdb_type, num_children FROM parquet_schema(?)",
                "SELECT num_rows FROM parquet_file_metadata(?)",
                "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'",
            )
        )
    names, kinds, nested, height = [], [], 0, size[0][0]
    for name, kind, children in fields[1:]:  # a tree, depth first
        if not nested:
            names.append(name)
            kinds.append(kind or "nested")
        nested = max(nested - 1, 0) + (children or 0)
    _limits.check_width(len(names), _limits.PARQUET_COLUMNS)
    if chunk_cells == END:
        _limits.check_unpacked(path, 16 * height * len(names))  # a cell is held twice
    about = json.loads(pandas[0][0]) if pandas else {}
    # pandas stores a period, such as a month, as a plain integer.
    periods = [c["field_name"] for c in about.get("columns", ()) if "period" in c["numpy_type"]]
    declared = {
        name for name in (*about.get("index_columns", ()), *periods) if isinstance(name, str)
    }
    index = tuple(j for j, name in enumerate(names) if name in declared)
    # Columns go by position, so that no name enters the query.
    casts = [
        f"#{j + 1}::{'DOUBLE' if _NUMERIC.fullmatch(kind) else 'VARCHAR'} AS c{j}"
        for j, kind in enumerate(kinds)
    ]
    # A filter on row numbers skips whole row groups, but a column can have taken its name.
    rows = (
        ") LIMIT {1} - {0} OFFSET {0}"
        if "file_row_number" in map(str.lower, names)
        else ", file_row_number = true) WHERE file_row_number >= {0} AND file_row_number < {1}"
    )
    # A variable, since DuckDB plans a query with parameters twice.
    queries = [
        f"SELECT {', '.join(casts[j : j + _QUERY_COLUMNS])} "
        "FROM read_parquet(getvariable('file'), hive_partitioning = false"
        for j in range(0, len(casts), _QUERY_COLUMNS)
    ]
    step = max(1, min(chunk_cells // len(names), height))

    def chunks() -> Iterator[list[np.ndarray]]:
        for start in range(0, height, step):
            with _duck.connect(path) as (connection, pattern):
                connection.execute("SET VARIABLE file = ?", [pattern])
                results = (
                    connection.execute(q + rows.format(start, start + step)) for q in queries
                )
                columns = [column for result in results for column in _duck.fetch(result)]
            yield [
                np.frompyfunc(parse, 1, 1)(column) if kind == "VARCHAR" else column
                for column, kind in zip(columns, kinds, strict=True)
            ]

    return RawTable(len(names), height, [name.strip() for name in names], chunks, index=index)


def _check_footer(path: str) -> None:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - 8, 0))
        size, magic = int.from_bytes(file.read(4), "little"), file.read()
    if magic == b"PAR1" and size > _limits.FOOTER_BYTES:
        raise InputError(
            f"Its list of columns and row groups takes {size:,} bytes, and the limit is "
            f"{_limits.FOOTER_BYTES:,}. {_limits.USE_NPY}"
        )


def load_array(path: str, zipped: bool, name: str | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """The 2-D array of an NPY file, mapped and unread, or of an NPZ file, and notes about it."""
    notes: tuple[str, ...] = ()
    if zipped:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if name is None and len(arrays) == 1:
                name = arrays.files[0]
            if name is None or name not in arrays.files:
                choices = listing([flag("array", each) for each in arrays.files]) or "it is empty"
                raise InputError(f"Choose one of the file's arrays: {choices}.")
            assert arrays.zip is not None
            members = (m for m in arrays.zip.infolist() if m.filename in (name, f"{name}.npy"))
            _limits.check_unpacked(path, 2 * max(member.file_size for member in members))
            values, notes = np.asarray(arrays[name]), (f"array {quote(name)}",)
    else:
        values = np.lib.format.open_memmap(path, mode="r")
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.size:
        raise InputError(
            "A table is an array of real numbers with one or two axes and at least one value. "
            f"This one has shape {values.shape} and dtype {values.dtype}."
        )
    return (values[:, None] if values.ndim == 1 else values), notes
