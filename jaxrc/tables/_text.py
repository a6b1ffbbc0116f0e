"""Delimited text. Polars cuts every row into cells, whatever the size of the file."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import polars as pl

from jaxrc._core.errors import InputError
from jaxrc.tables import _limits
from jaxrc.tables._cells import as_block, parse
from jaxrc.tables._columns import is_whole
from jaxrc.tables._layout import COMMENT, Layout, find_layout, split
from jaxrc.tables._raw import Block, RawTable
from jaxrc.tables._words import count, quote, span
from jaxrc.tables.options import TableOptions

PIECE = 1 << 22  # the characters that are parsed at once
_THREADS = min(pl.thread_pool_size(), 8)
_OTHER_FORMATS = {
    r"\S+( qid:\d+)?([ \t]+\d+:[-+.\deE]+){2}|[-+]\d+ \d+:[-+.\deE]+$": "libsvm (svmlight) text. "
    "Convert it with x, y = sklearn.datasets.load_svmlight_file(FILE) and numpy.save('xy.npy', "
    "numpy.c_[y, x.toarray()]), and pass --label 1",
    r"(?i)@relation\s": "ARFF. Unpack it if need be, and pass --input-format arff",
    r'[\[\s]*\{\s*("|$)|\[\s*\[': "JSON. For JSON Lines pass --input-format jsonl. Convert other "
    "JSON with pandas.read_json(FILE).to_csv('table.csv')",
}


def raw_text(file: IO[str], stored: int, options: TableOptions) -> RawTable:
    """The table in a text file that takes `stored` bytes."""
    wanted = span(options.lines or "1-", "lines")
    last_row = max(span(text, "rows").stop for text in options.rows or ["1-"])
    head = _head(islice(iter(partial(_line, file), ""), wanted.start, wanted.stop))
    for pattern, name in _OTHER_FORMATS.items():
        if re.match(pattern, next((x[:1000] for x in head if x.strip() and x[0] not in "%#"), "")):
            raise InputError(f"This is {name}.")
    layout = find_layout(head, wanted.start, options)
    body = "".join(head[layout.start - 1 - wanted.start :])
    blocks, height, blank = [], 0, 0
    pieces, pool = _pieces(body, file, layout, wanted.stop, stored), ThreadPoolExecutor(_THREADS)
    try:
        for block, skipped, refusal in pool.map(partial(_cut, layout, wanted.start), pieces):
            blocks += [block] if len(block.numbers) else []
            height, blank = height + len(block.numbers), blank + skipped
            if height >= last_row:
                break
            if refusal:
                raise InputError(refusal)
    finally:
        pool.shutdown(cancel_futures=True)

    names, notes = layout.names or [""] * len(layout.numeric), layout.notes
    if not options.rows:
        _check_repeated_names(names, blocks)
    notes += [f"lines {options.lines}"] if options.lines else []
    notes += [f"skipped {count(blank, 'blank or comment line')}"] if blank else []
    # Margins and trailing separators leave columns with no name and nothing in them.
    empty = np.flatnonzero([not name for name in names])
    for block in blocks:
        empty = empty[np.isnan(block.numbers[:, empty]).all(0) & ~np.isin(empty, [*block.words])]
    if 0 < empty.size < len(names):
        notes.append(f"skipped {count(empty.size, 'empty column')}")
        kept = np.delete(np.arange(len(names)), empty)
        names, moved = [names[j] for j in kept], {j: i for i, j in enumerate(kept.tolist())}
        blocks = [
            Block(block.numbers[:, kept], {moved[j]: text for j, text in block.words.items()})
            for block in blocks
        ]
    return RawTable((height, len(names)), layout.names and names, blocks.__iter__, tuple(notes))


def _line(file: IO[str]) -> str:
    line = file.readline(_limits.LINE_CHARACTERS + 1)
    _limits.check(len(line), _limits.LINE_CHARACTERS, "characters in a line")
    return line


def _head(lines: Iterator[str]) -> list[str]:
    """The lines that the layout is judged from: 200 short ones, 30 long ones or 5 huge ones."""
    head, size, huge = [], 0, 0
    for line in islice(lines, 200):
        head.append(line)
        size, huge = size + len(line), huge + (len(line) > 1 << 16)
        if (len(head) == 30 and size >= 1 << 16) or (huge >= 5 and size > 1 << 21):
            break
    return head


def _pieces(
    text: str, file: IO[str], layout: Layout, stop: int, stored: int
) -> Iterator[tuple[bytes, int]]:
    """The `text` and the file as far as line `stop`, in pieces that start on the given lines."""
    width, line, cost = len(layout.numeric), layout.start, 0
    while line <= stop:
        text = "".join([text, file.read(PIECE * (1 + width // 2048)), _line(file)])
        parts = [COMMENT.sub("", text) if "#" in text else text]
        quotes = '"' in text and parts[0].count('"')
        while quotes % 2 and parts[-1] and len(parts) < 1 << 16:  # finish the quoted cell
            parts.append(COMMENT.sub("", _line(file)))
            quotes += parts[-1].count('"')
        if not (data := "".join(parts).encode()):
            break
        data += b"\n" * (data[-1:] != b"\n")
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 10)[: stop - line + 1]
        cost += max(len(data), _limits.CELL_BYTES * len(ends) * max(width, 8))
        _limits.check_unpacked(cost, stored)
        yield data[: ends[-1] + 1], line
        line, text = line + len(ends), ""


def _cells(data: bytes, line: int, separator: str, width: int) -> pl.DataFrame:
    """The lines' cells and then a NUL, which shows where each ended: Polars pads in silence."""
    edits = []
    if separator == " ":
        edits += [(r"[ \t]{2,}|\t", " "), (r"(?m)^ | $", "")]
    elif b'"' in data:  # padding outside quotes
        edits += [(rf'(?m)(^|[{separator}]) +"', '$1"'), (rf'(?m)" +([{separator}]|$)', '"$1')]
    for pattern, new in edits:
        data = pl.Series([data]).cast(str).str.replace_all(pattern, new).cast(pl.Binary).item()
    ending, header = f"{separator}\0\n", separator.join(map(str, range(width + 3))) + "\n"
    text = header.encode() + data.replace(b"\n", ending.encode())
    try:
        cells = pl.read_csv(
            text, separator=separator, infer_schema=False, truncate_ragged_lines=True
        )
    except pl.exceptions.ComputeError as error:
        line += next((i for i, each in enumerate(data.splitlines()) if each.count(b'"') % 2), 0)
        raise InputError(
            f"On or below line {line}, a quote does not enclose a whole cell. Take it out, or "
            'write the cell as in "5"" disk".'
        ) from error
    broken = len(header) + len(data) + 2 * cells.height < len(text)  # cells hold line breaks
    return cells.select(pl.all().str.replace_all(ending, "\n", literal=True)) if broken else cells


def _cut(layout: Layout, above: int, piece: tuple[bytes, int]) -> tuple[Block, int, str]:
    """A piece's rows and its count of blank lines, up to any line that is no row; and why."""
    (data, line), width = piece, len(layout.numeric)
    cells = _cells(data, line, layout.separator, width)
    (blank, stray), corner = np.zeros((2, cells.height), bool), cells["0"]
    odd = cells[:, width].ne_missing("\0") | corner.str.contains(r"^\s*$").fill_null(True)
    if (at := np.flatnonzero(odd.to_numpy())).size:
        whole, rest = (pl.concat_str(cells.columns[j:], ignore_nulls=True) for j in (0, width))
        tests = {"0": whole.str.contains(r"^[\s\x00]*$"), "1": ~rest.str.contains(r"^\s*\x00$")}
        blank[at], stray[at] = cells[at].select(**tests).to_numpy().T
        blank &= corner.ne_missing("").to_numpy() | (width > 1)
        stray &= ~blank
    rows = np.flatnonzero(~blank & ~np.logical_or.accumulate(stray))
    block = as_block((cells[rows] if at.size else cells).get_columns()[:width], layout.mark)
    # A row of words, where there were numbers, heads a second table.
    if len(misfits := [text for j, text in block.words.items() if layout.numeric[j]]) > 1:
        words = sum(x.str.contains(r"^\W*[^\W\d]").fill_null(False).to_numpy() for x in misfits)
        stray[rows] = (words > 1) & np.isnan(block.numbers).all(1) & (line + rows > layout.start)
    if not stray.any():
        return block, int(blank.sum()), ""
    i = int(stray.argmax())
    skipped = i + cells[:i].select(pl.all().str.count_matches("\n").sum()).sum_horizontal().item()
    _, found = next(split(data.decode().split("\n")[skipped : skipped + 100], layout.separator))
    line, cause = line + skipped, "starts a second table or a footer"
    if len(found) != width and not np.isnan(parse(pl.Series(found))[0]).all():
        cause = f"has {count(len(found), 'cell')}, where the rows above have {width:,}"
    refusal = (
        f"Line {line} ({quote(', '.join(found))}) {cause}. Pass --lines {above + 1}-{line - 1} to "
        f"read the table above it, or --lines {line}- for what follows."
    )
    return block[: np.count_nonzero(rows < i)], int(blank[:i].sum()), refusal


def _check_repeated_names(names: list[str], blocks: list[Block]) -> None:
    """Names that are numbers, as pandas makes them, pass for data where a table was appended."""
    values, text = parse(pl.Series(names))
    named = np.flatnonzero(~np.isnan(values))
    if named.size > max(1, text.sum()) and blocks and not is_whole(blocks[0].numbers[0, named]):
        same = np.concatenate([(each.numbers[:, named] == values[named]).all(1) for each in blocks])
        if same.any():
            raise InputError(
                f"Row {same.argmax() + 1} repeats the column names, so a second table may start "
                f"there. Pass --rows 1-{same.argmax()} for those above, or --rows 1- if it is data."
            )
