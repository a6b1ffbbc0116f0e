"""Where the numbers are in a text file, judged from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np
import polars as pl

from jaxrc._core.errors import InputError
from jaxrc.tables import _limits
from jaxrc.tables._cells import is_date, parse
from jaxrc.tables._words import count, quote
from jaxrc.tables.options import TableOptions

# In order of preference: a comma between semicolons is a decimal mark.
_SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
COMMENT = re.compile(r"(?m)#(?<![^\n]#)( .*)?$")  # at the start of a line. #N/A and #1 are cells
_WHOLE = re.compile(r"[-+]?\d+")


class Layout(NamedTuple):
    """The data starts on line `start`, and `numeric[j]` says whether column j holds numbers."""

    separator: str
    mark: str
    start: int
    names: list[str] | None
    numeric: np.ndarray
    notes: list[str]


class _Row(NamedTuple):
    line: int
    cells: list[str]
    numbers: np.ndarray  # NaN for a cell that is missing or text
    text: np.ndarray

    @property
    def is_title(self) -> bool:
        return self.text[0] and not any(self.cells[1:]) and not is_date(self.cells[0])

    def __str__(self) -> str:
        return f"Line {self.line} ({quote(', '.join(self.cells))})"


def split(lines: list[str], separator: str, line: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The line and the cells of each row that is neither blank nor a comment."""
    if separator == " ":
        lines = [text.strip().expandtabs(1) for text in lines]
    lines = ["" if text.isspace() or COMMENT.match(text) else text for text in lines]
    reader, first = csv.reader(lines, delimiter=separator, skipinitialspace=True), line
    for cells in reader:
        _limits.check(len(cells), _limits.COLUMNS, "columns")
        # A lone "" is how pandas writes the missing value of a single column.
        if any(cells := [cell.strip() for cell in cells]) or len(cells) == 1:
            yield line, cells
        line = first + reader.line_num


def find_layout(head: list[str], skipped: int, options: TableOptions) -> Layout:
    """The layout of a table from its first lines, `head`, which follow `skipped` others."""
    separator = _SEPARATORS.get(options.separator) or _separator(head)
    found = list(split(head, separator, skipped + 1))
    flat = pl.Series([cell for _, cells in found for cell in cells], dtype=pl.String)
    some = flat.gather_every(1 + len(flat) // 20_000)
    lead = parse(some, ",")[1].sum() - parse(some, ".")[1].sum()
    marks = {"point": ".", "comma": ",", "auto": "." if lead > 0 else "," if lead < 0 else ""}
    mark, ends = marks[options.decimal], list(accumulate(len(cells) for _, cells in found))
    # An undecided 1,234 counts as a number here, so that it is refused and not taken for a name.
    pieces = zip(found, *(np.split(each, ends) for each in parse(flat, mark or ".")), strict=False)
    top = _Top([_Row(line, cells, *rest) for (line, cells), *rest in pieces])
    titles, first = top.divide(options.header)
    rows, width = top.rows, len(top.numeric)
    if first == len(rows):
        raise InputError("There are no rows below the header.")
    named = titles < first
    if separator == "," and options.separator == "auto" and not (named and top.fits[titles]):
        top.check_commas(first)
    top.check_titles(titles, named or options.header == "no", skipped)
    first += top.further_names(first, not options.rows) if named else 0

    header = [top.names(i) or [""] * width for i in range(titles, first)]
    names = [" ".join(filter(None, parts)) for parts in zip(*header, strict=True)] or None
    above = head[: rows[first].line - skipped - 1][-1:]
    if not header and options.header != "no" and above and COMMENT.match(above[0]):
        commented = split([above[0][1:].lstrip(" ")], separator)
        names = next((cells for _, cells in commented if len(cells) == width), None)
    notes = [f"skipped {count(titles, 'title line')}"] if titles else []
    if len(header) > 1:
        notes.append(f"names from {len(header)} header rows")
    elif options.header == "auto" and rows[titles].cells == list(map(str, range(width))):
        # pandas writes this row above unnamed columns, and nothing but its values sets it apart.
        taken, other = ("names", "no") if header else ("data", "yes")
        notes.append(f"line {rows[titles].line} taken for {taken} (if not, pass --header {other})")
    elif names is None:
        notes.append("no header")
    notes += ["decimal commas"] * (mark == ",")
    if any(cell.endswith("%") for row in rows[first:] for cell in row.cells):
        notes.append("percentages divided by 100")
    return Layout(separator, mark, rows[first].line, names, top.numeric, notes)


def _separator(head: list[str]) -> str:
    """The separator of the line richest in numbers. Titles and footers would mislead a sniffer."""
    lines = [re.sub(r'"[^"]*"', "0", x[:2000]) for x in head if not COMMENT.match(x)]
    best = max(
        (line for line in reversed(lines) if line.strip()),
        key=lambda line: len(re.findall(r"\d+", line)) - len(re.findall(r"[A-Za-z]{2,}", line)) / 4,
        default="",
    )
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS.values())
    return sniffer.sniff(best.strip("\r\n").replace("'", "") + " ", "\t;|, ").delimiter


class _Top:
    """The first rows that are not blank. Methods take and give positions among them."""

    def __init__(self, rows: list[_Row]) -> None:
        self.rows, numbered = rows, [row for row in rows if not np.isnan(row.numbers).all()]
        if not numbered:
            raise InputError(
                "No numbers were found at the start. If there are some, say where with --lines, or "
                "how they are written with --separator or --encoding."
            )
        width = Counter(len(row.cells) for row in reversed(numbered)).most_common(1)[0][0]
        full = [row for row in numbered if len(row.cells) == width]
        self.numeric = np.sum([1 - np.isnan(row.numbers) - row.text for row in full], 0) >= 0
        self.fits = [len(row.cells) >= width and not any(row.cells[width:]) for row in rows]
        kept = [np.flatnonzero(self.numeric[: len(row.cells)]) for row in rows]
        self.own = [j[~np.isnan(row.numbers[j])] for row, j in zip(rows, kept, strict=True)]
        self.words = [row.text[j].any() for row, j in zip(rows, kept, strict=True)]

    def below(self, i: int) -> list[_Row]:
        return list(compress(self.rows[i + 1 :], self.fits[i + 1 :]))

    def whole(self, rows: list[_Row], columns: np.ndarray) -> float:
        """The share of the numbers in those rows and columns that are written as whole ones."""
        cells = [r.cells[j] for r in rows for j in columns[:1000] if not np.isnan(r.numbers[j])]
        return sum(bool(_WHOLE.fullmatch(cell)) for cell in cells) / len(cells) if cells else 1

    def stands_out(self, i: int) -> bool:
        """Whether row i has whole numbers, such as years or parameters, above fractions."""
        row, own, below = self.rows[i], self.own[i], self.below(i)
        if own.size * len(below) <= 5 or self.whole([row], own) < 1:
            return False
        least = 1 if own.size > 1 else np.fmax.reduce([abs(x.numbers[own[0]]) for x in below])
        return row.numbers[own].max() > least and self.whole(below, own) < 0.1

    def names(self, i: int) -> list[str] | None:
        """Row i as one name for each column, if it can be."""
        cells, body = self.rows[i].cells, [row.cells for row in self.rows[i + 1 : i + 4]]
        if self.fits[i]:
            return [cells[0].removeprefix("#") or cells[0], *cells[1 : len(self.numeric)]]
        if len(cells) == len(self.numeric) - 1:
            if not any(row[-1] for row in (*body, self.rows[-1].cells)):
                return [*cells, ""]
            # R's write.table has no name above its row names.
            if not self.numeric[0] or [row[0] for row in body] == ["1", "2", "3"][: len(body)]:
                return ["", *cells]
        return None

    def is_header(self, i: int) -> bool:
        """Whether row i could hold the names. A spreadsheet pads a title with empty cells."""
        if (names := self.names(i)) is None or (len(names) > 1 and not any(names[1:])):
            return False
        return bool(self.words[i] if self.fits[i] else self.rows[i].text.any())

    def divide(self, header: str) -> tuple[int, int]:
        """The first row of names, and the first of data. They are equal if there are no names."""
        rows, fits = self.rows, self.fits
        sizes = [len(own) * fit for own, fit in zip(self.own, fits, strict=True)]
        least = [0 if is_date(row.cells[0]) else max(sizes) / 2 for row in rows]
        first = next((i for i, size in enumerate(sizes) if size > least[i]), 0)
        while first and fits[first - 1] and not self.words[first - 1]:
            first -= 1  # a row with missing values
        if first and self.is_header(first - 1):
            first -= 1
            # Words below the names, such as units, are a row of data and get refused as one.
            while len(self.numeric) > 1 and first and rows[first - 1].line + 1 == rows[first].line:
                names = self.names(first - 1) or ()
                if not (fits[first - 1] and self.words[first - 1] and all(names[1:])):
                    break
                first -= 1
            if not fits[first]:
                return (first + 1 if header == "no" else first), first + 1
        while len(self.numeric) > 1 and rows[first].is_title:
            first += 1
        if header == "no" or (header == "auto" and not self.holds_names(first)):
            return first, first
        return first, first + 1

    def holds_names(self, i: int) -> bool:
        """Whether row i, the first of the table, is a header. Asks if it could be either."""
        row, own, words, below = self.rows[i], self.own[i], self.words[i], self.below(i)
        corner, leading = row.cells[0], [each.cells[0] for each in below]
        if not own.size or not below:
            return bool(words) and not (is_date(corner) and not self.numeric[0])
        if not self.numeric[0] and is_date(leading[len(leading) // 2]):
            return not is_date(corner)
        indexed = not corner and all(map(_WHOLE.fullmatch, leading))
        if not corner and leading[-1] and all(leading[2:]) and not self.numeric[0]:
            return True
        # A word above numbered labels, as "item" is above q1 and q2, may be a name.
        words |= row.text[0] and corner.isalpha() and all(re.search(r"\d", x) for x in leading)
        if indexed and len(set(leading)) == len(leading) > 1 + (leading[0] != "0"):
            return True
        body, whole = np.array([each.numbers[own] for each in below]), self.whole(below, own)
        if [row.cells[j] for j in own] == list(map(str, range(own.size))):  # pandas' own names
            # Ranges and rankings may really start with such a row.
            ranges = len(set(np.diff(body[0]))) == 1 or set(body[0]) == set(range(own.size))
            unlike = whole < 1 or not (body >= own.size - 1).any() or (own.size > 4 and not ranges)
            if words or (indexed and unlike):
                sure = unlike or own.size > 1
            else:
                sure = (whole == 0 and body.size > 1) or (own.size > 2 and unlike)
            doubt = words or own.size > 2 or (whole < 0.5 and body.size > 1)
        else:  # years or parameters
            sure = self.words[i] and self.whole([row], own) == 1 and whole < 0.1
            doubt = words or self.stands_out(i)
        if doubt and not sure:
            raise InputError(
                f"{row} could be column names or data. Pass --header yes if it names the columns, "
                "or --header no if it is data."
            )
        return bool(sure)

    def further_names(self, i: int, ask: bool) -> int:
        """How many rows from i on still belong to the header. If `ask`, refuses one that may."""
        row, labels = self.rows[i], [each.cells[0] for each in (self.rows[i], *self.below(i))]
        keys = [k for k, cell in enumerate(labels) if is_date(cell) or _WHOLE.fullmatch(cell)]
        above = keys[0] if 2 * len(keys) > len(labels) else 0
        # pandas gives each level of the names a row, with the level's own name above the dates.
        levels = above and labels[above - 1] and not re.search(r"\d", "".join(labels[:above]))
        if levels and is_date(labels[above]):
            return above
        doubt = above and row.text[0]
        if not (self.numeric[0] and (self.names(i - 1) or "?")[0]):
            doubt |= not labels[0] and len(labels) > 1 and all(labels[1:])
        if ask and (doubt or self.stands_out(i)):
            raise InputError(
                f"{row} is unlike the rows below, so it may be a second line of column names. Pass "
                f"--rows {max(above, 1) + 1}- to leave it out, or --rows 1- if it is data."
            )
        return 0

    def check_commas(self, first: int) -> None:
        """Refuse two columns of whole numbers that may be one column with decimal commas."""
        body = "\n".join(",".join(row.cells) for row in self.rows[first:])
        one_name = first > 0 and len(self.rows[first - 1].cells) == 1
        pairs = len(self.numeric) == 2 and re.fullmatch(r"(-?\d+(,\d+)?\n)+", body + "\n")
        if pairs and (one_name or re.search(r"(?m)^-0,|,0\d", body)):
            raise InputError(
                f"{self.rows[first]} could be one number or two. Pass --separator semicolon for "
                "decimal commas, or --separator comma for two columns."
            )

    def check_titles(self, titles: int, settled: bool, skipped: int) -> None:
        """Refuse to skip numbers, or names that do not match the columns, as titles."""
        for i, row in reversed(list(enumerate(self.rows[:titles]))):
            filled, width = sum(map(bool, row.cells)), len(self.numeric)
            names = not settled and i == titles - 1 and filled > 1 and width > 1
            if names or 2 * np.count_nonzero(~np.isnan(row.numbers)) > filled:
                earlier = "" if names else f", or --lines {skipped + 1}-{row.line} for those above"
                raise InputError(
                    f"{row} has {count(len(row.cells), 'cell')} and is no part of the table of "
                    f"{count(width, 'column')} below it. Pass --lines {self.rows[titles].line}- "
                    f"for that table{earlier}."
                )
