"""Each kind of file but arrays, opened by its library."""

__lazy_modules__ = ["scipy.io.arff"]

import csv
import gzip
import io
import json
import os
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np
import polars as pl
from msgspec import structs
from python_calamine import CalamineError, CellError, SheetVisibleEnum, load_workbook
from scipy.io.arff import loadarff

from jaxrc.tables import _limits
from jaxrc.tables._cells import as_block
from jaxrc.tables._raw import Block, RawTable
from jaxrc.tables._text import raw_text
from jaxrc.tables._words import choose, quote
from jaxrc.tables.options import TableOptions


def load(path: str, kind: str, options: TableOptions, chunk_cells: int | None = None) -> RawTable:
    """The table in a file: in memory or, with `chunk_cells`, still on disk."""
    stored = os.path.getsize(path)
    try:
        if kind == "excel":
            return _excel(path, stored, options)
        if kind == "parquet":
            return _parquet(os.path.abspath(path), stored, chunk_cells)  # so it is never a URL
        with (gzip.open if kind == "gzip" else open)(path, "rt", encoding=options.encoding) as file:
            if kind == "jsonl":
                source = file.read().encode()
                return _frame(pl.scan_ndjson(source, infer_schema_length=None), stored)
            if kind == "arff":
                return _frame(_arff(file), stored)
            return raw_text(file, stored, options)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, CalamineError) as error:
        raise ValueError(f"This cannot be read as {kind}: {error}".splitlines()[0]) from error


def _arff(file: IO[str]) -> pl.LazyFrame:
    try:
        data, _ = loadarff(file)
    except (NotImplementedError, StopIteration, IndexError, ValueError) as error:
        raise ValueError(f"This is no dense ARFF without strings ({error}). Use CSV.") from error
    columns = ((name, data[name]) for name in data.dtype.names)
    return pl.LazyFrame({name: x if x.dtype == float else x.astype(str) for name, x in columns})


def _excel(path: str, stored: int, options: TableOptions) -> RawTable:
    """A sheet is read as the text that it would be saved as, titles and all."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as parts:
            _limits.check_unpacked(sum(part.file_size for part in parts.infolist()), stored)
    with open(path, "rb") as file, load_workbook(file) as book:
        shown = [x.name for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible]
        names = [choose("sheet", options.sheet, book.sheet_names)] if options.sheet else shown
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    sheet = sheets[name := choose("sheet", None, [name for name in names if sheets[name].start])]

    def spelled(cell: object) -> str:
        text = cell.value if isinstance(cell, CellError) else " ".join(str(cell).splitlines())
        return text.removesuffix(".0") if isinstance(cell, float) else text

    text = io.StringIO(newline=None)
    text.write("\n" * (sheet.start or [0])[0])  # lines keep the numbers of the sheet's rows
    rows = (list(map(spelled, row)) for row in sheet.to_python(preserve_errors=True))
    csv.writer(text).writerows(row if any(row) else [] for row in rows)
    size, _ = text.tell(), text.seek(0)
    raw = raw_text(text, size, structs.replace(options, separator="comma"))
    return replace(raw, notes=(f"sheet {quote(name)}", *raw.notes))


def _parquet(path: str, stored: int, chunk_cells: int | None) -> RawTable:
    with open(path, "rb") as file:
        file.seek(max(stored - 8, 0))
        footer = int.from_bytes(file.read(4), "little") * (file.read() == b"PAR1")
        _limits.check(footer, _limits.FOOTER_BYTES, "bytes in its list of columns and row groups")
        file.seek(0)
        about = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    raw = _frame(pl.scan_parquet(path, glob=False, hive_partitioning=False), stored, chunk_cells)
    # pandas stores a period, such as a month, as a plain integer.
    periods = [c["field_name"] for c in about.get("columns", ()) if "period" in c["numpy_type"]]
    declared = {str(name).strip() for name in (*about.get("index_columns", ()), *periods)}
    return replace(raw, index=tuple(j for j, x in enumerate(raw.names or ()) if x in declared))


def _frame(source: pl.LazyFrame, stored: int, chunk_cells: int | None = None) -> RawTable:
    names = [name.strip() for name in source.collect_schema()]
    _limits.check(len(names), _limits.COLUMNS, "columns")
    height = source.select(pl.len()).collect().item() if names else 0
    step = max(1, chunk_cells // len(names) if chunk_cells else height)

    def blocks() -> Iterator[Block]:
        return (_block(source.slice(start, step).collect()) for start in range(0, height, step))

    if chunk_cells:
        return RawTable((height, len(names)), names, blocks)
    _limits.check_unpacked(_limits.CELL_BYTES * height * len(names), stored)
    return RawTable((height, len(names)), names, list(blocks()).__iter__)


def _block(frame: pl.DataFrame) -> Block:
    numbers, texts = np.empty((frame.width, frame.height)).T, {}
    for j, column in enumerate(frame):
        kind = column.dtype
        if kind.is_numeric() or kind in (pl.Boolean, pl.Null):
            numbers[:, j] = column.cast(pl.Float64).to_numpy()
        elif kind.is_nested() or kind in (pl.Binary, pl.Duration):
            texts[j] = pl.repeat(f"[{kind.base_type()}]", frame.height, eager=True)
        elif kind == pl.Datetime:
            texts[j] = column.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
        else:
            texts[j] = column.cast(pl.String)
    if not texts:
        return Block(numbers)
    parsed, places = as_block(list(texts.values())), list(texts)
    numbers[:, places] = parsed.numbers
    return Block(numbers, {places[i]: words for i, words in parsed.words.items()})
