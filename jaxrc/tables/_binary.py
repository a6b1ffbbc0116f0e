"""Parquet, NPY and NPZ files."""

import json
import re
from collections.abc import Iterator

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc.tables import _duck
from jaxrc.tables._cells import parse
from jaxrc.tables._source import Source
from jaxrc.tables._words import flag, listing, quote

_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")


def parquet_source(path: str, chunk_cells: int) -> Source:
    """The table in a Parquet file, in chunks of about `chunk_cells` cells."""
    with _duck.connect(path) as (connection, pattern):
        schema, size, pandas = (
            connection.execute(query, [pattern]).fetchall()
            for query in (
                "DESCRIBE FROM read_parquet(?, hive_partitioning = false)",
                "SELECT num_rows FROM parquet_file_metadata(?)",
                "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'",
            )
        )
    names, height = [row[0] for row in schema], size[0][0]
    about = json.loads(pandas[0][0]) if pandas else {}
    # pandas stores a period, such as a month, as a plain integer.
    periods = [c["field_name"] for c in about.get("columns", ()) if "period" in c["numpy_type"]]
    declared = [*about.get("index_columns", ()), *periods]
    index = tuple(j for j, name in enumerate(names) if name in declared)
    # Columns go by position, so that no name enters the query.
    casts = ", ".join(
        f"#{j + 1}::{'DOUBLE' if _NUMERIC.fullmatch(row[1]) else 'VARCHAR'} AS c{j}"
        for j, row in enumerate(schema)
    )
    # A filter on row numbers skips whole row groups, but a column can have taken its name.
    rows = (
        ") LIMIT $3 - $2 OFFSET $2"
        if "file_row_number" in map(str.lower, names)
        else ", file_row_number = true) WHERE file_row_number >= $2 AND file_row_number < $3"
    )
    query = f"SELECT {casts} FROM read_parquet($1, hive_partitioning = false{rows}"
    step = max(1, min(chunk_cells // len(names), height))

    def chunks() -> Iterator[list[np.ndarray]]:
        for start in range(0, height, step):
            with _duck.connect(path) as (connection, pattern):
                columns = _duck.fetch(connection.execute(query, [pattern, start, start + step]))
            yield [
                np.frompyfunc(parse, 1, 1)(column) if row[1] == "VARCHAR" else column
                for column, row in zip(columns, schema, strict=True)
            ]

    return Source(len(names), height, [name.strip() for name in names], chunks, index=index)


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
            values, notes = np.asarray(arrays[name]), (f"array {quote(name)}",)
    else:
        values = np.lib.format.open_memmap(path, mode="r")
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.size:
        raise InputError(
            "A table is an array of real numbers with one or two axes and at least one value. "
            f"This one has shape {values.shape} and dtype {values.dtype}."
        )
    return (values[:, None] if values.ndim == 1 else values), notes
