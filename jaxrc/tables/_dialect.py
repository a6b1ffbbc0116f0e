"""Where the numbers are in a text file, judged from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from jaxrc._core.errors import InputError
from jaxrc.tables import _limits
from jaxrc.tables._cells import decimal_mark, is_date, is_number, parse
from jaxrc.tables._words import count, quote
from jaxrc.tables.options import TableOptions

# In order of preference: a comma between semicolons is a decimal mark.
_SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
_WHOLE = re.compile(r"[-+]?\d+")

Row = tuple[int, list[str]]  # the number of its line, and its cells


@dataclass(frozen=True)
class Dialect:
    """The data starts on line `start`, and `numeric[j]` says whether column j holds numbers."""

    separator: str
    mark: str
    start: int
    names: list[str] | None
    numeric: list[bool]
    notes: tuple[str, ...]


def is_comment(text: str) -> bool:
    """Whether a line is a comment. #N/A and #1 are cells."""
    return text.startswith("# ") or text.strip() == "#"


def split(lines: Iterable[str], separator: str, skipped: int) -> Iterator[Row]:
    """The rows in `lines`, which follow `skipped` others. Blank ones and comments have no cells."""
    if separator == " ":
        lines = (line.strip().expandtabs(1) for line in lines)
    lines = ("" if line.isspace() or is_comment(line) else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = skipped + 1
    for cells in reader:
        _limits.check_width(len(cells), _limits.COLUMNS)
        # A lone "" is how pandas writes the missing value of a single column.
        yield line, cells if len(cells) == 1 or any(map(str.strip, cells)) else []
        line = skipped + reader.line_num + 1


def find_dialect(head: list[str], skipped: int, options: TableOptions) -> Dialect:
    """The dialect of a table from its first lines, `head`, which follow `skipped` others."""
    separator = _SEPARATORS.get(options.separator) or _sniff(head)
    rows = [
        (line, [cell.strip() for cell in cells])
        for line, cells in split(head, separator, skipped)
        if cells
    ]
    mark = {"point": ".", "comma": ","}.get(options.decimal) or decimal_mark(
        cell for _, cells in rows for cell in cells[:100]
    )
    # An undecided 1,234 counts as a number here, so that it is refused and not taken for a name.
    values = [[parse(cell, mark or ".") for cell in cells] for _, cells in rows]
    widths = Counter(len(row) for row in reversed(values) if any(map(is_number, row)))
    if not widths:
        raise InputError(
            f"No numbers were found in {count(len(head), 'line')} at the start. If there are some, "
            "say where with --lines, or how they are written with --separator or --encoding."
        )
    width = widths.most_common(1)[0][0]
    full = [row for row in values if len(row) == width and any(map(is_number, row))]
    numeric = [
        sum(map(is_number, column)) >= sum(isinstance(value, str) for value in column)
        for column in zip(*full, strict=True)
    ]
    top = _Top(rows, values, numeric)
    header, first = top.divide(options.header)
    if first == len(rows):
        raise InputError("There are no rows below the header.")
    titles = first if header is None else header
    if (
        separator == ","
        and options.separator == "auto"
        and not (titles < first and top.fits(titles))
    ):
        top.check_commas(first)
    top.check_titles(titles, header is not None or options.header == "no", skipped)

    names = None if header is None else top.names(header)
    leading = [cells[0] for _, cells in rows[first:]]
    if names and not (names[0] or leading[0] or options.rows) and all(leading[1:]) and leading[1:]:
        raise InputError(
            f"Line {rows[first][0]} has no row label, so it may be a second line of column names. "
            "Pass --rows 2- to leave it out, or --rows 1- if it is data."
        )
    above = rows[first][0] - skipped - 2
    if header is None and options.header != "no" and above >= 0 and is_comment(head[above]):
        _, cells = next(split([head[above][1:].lstrip(" ")], separator, 0))
        names = [cell.strip() for cell in cells] if len(cells) == width else None
    notes = [f"skipped {count(titles, 'title line')}"] if titles else []
    line, cells = rows[titles]
    if options.header == "auto" and cells == [str(j) for j in range(len(cells))]:
        # pandas writes this row above unnamed columns, and nothing but its values sets it apart.
        taken, other = ("data", "yes") if header is None else ("names", "no")
        notes.append(f"line {line} taken for {taken} (if not, pass --header {other})")
    elif names is None:
        notes.append("no header")
    if mark == ",":
        notes.append("decimal commas")
    if any(cell.endswith("%") for _, cells in rows[first:] for cell in cells):
        notes.append("percentages divided by 100")
    return Dialect(separator, mark, rows[first][0], names, numeric, tuple(notes))


def _sniff(head: list[str]) -> str:
    """The separator of the line richest in numbers. Titles and footers would mislead a sniffer."""
    lines = [re.sub(r'"[^"]*"', "0", line[:2000]) for line in head if not is_comment(line)]
    best = max(
        (line for line in reversed(lines) if line.strip()),
        key=lambda line: len(re.findall(r"\d+", line)) - len(re.findall(r"[A-Za-z]{2,}", line)) / 4,
        default="",
    )
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS.values())
    return sniffer.sniff(best.strip("\r\n").replace("'", "") + " ", "\t;|, ").delimiter


@dataclass(frozen=True)
class _Top:
    """The first rows that are not blank, as text and parsed. Methods take and give indices."""

    rows: list[Row]
    values: list[list[float | str]]
    numeric: list[bool]

    def cells(self, i: int) -> list[str]:
        """Row i without any empty cells beyond the table's width."""
        cells, width = self.rows[i][1], len(self.numeric)
        return cells if any(cells[width:]) else cells[:width]

    def tally(self, i: int) -> tuple[int, int]:
        """How many numbers and how many words row i has in the number columns."""
        values = [value for value, kept in zip(self.values[i], self.numeric, strict=False) if kept]
        return sum(map(is_number, values)), sum(isinstance(value, str) for value in values)

    def fits(self, i: int) -> bool:
        return len(self.cells(i)) == len(self.numeric)

    def names(self, i: int) -> list[str] | None:
        """Row i as one name for each column, if it can be."""
        cells, last = self.cells(i), self.rows[-1][1]
        body = [row for _, row in self.rows[i + 1 : i + 4]]
        if self.fits(i):
            return [cells[0].removeprefix("#") or cells[0], *cells[1:]]
        if len(cells) == len(self.numeric) - 1:
            if not last[-1] and not any(row[-1] for row in body):
                return [*cells, ""]
            # R's write.table has no name above its row names.
            if not self.numeric[0] or [row[0] for row in body] == ["1", "2", "3"][: len(body)]:
                return ["", *cells]
        return None

    def is_header(self, i: int) -> bool:
        """Whether row i could hold the names. A spreadsheet pads a title with empty cells."""
        names = self.names(i)
        if names is None or (len(names) > 1 and not any(names[1:])):
            return False
        if self.fits(i):
            return self.tally(i)[1] > 0
        return any(isinstance(value, str) for value in self.values[i])

    def divide(self, header: str) -> tuple[int | None, int]:
        """The row of names, if there is one, and the first row of data."""
        sizes = [self.tally(i)[0] if self.fits(i) else 0 for i in range(len(self.rows))]
        first = next(i for i, size in enumerate(sizes) if 2 * size > max(sizes) or not any(sizes))
        while first and self.fits(first - 1) and not self.tally(first - 1)[1]:
            first -= 1  # a row with missing values
        above = first - 1
        if above >= 0 and self.is_header(above):
            # Words below the names, such as units, are a row of data and get refused as one.
            while (
                len(self.numeric) > 1
                and above
                and self.rows[above - 1][0] + 1 == self.rows[above][0]
                and self.fits(above - 1)
                and self.is_header(above - 1)
                and all(self.cells(above - 1)[1:])
            ):
                above -= 1
            if not self.fits(above):
                return (None, first) if header == "no" else (above, first)
            first = above
        if header == "yes" or (header == "auto" and self.holds_names(first)):
            return first, first + 1
        return None, first

    def holds_names(self, i: int) -> bool:
        """Whether row i, the first of the table, is a header. Asks if it could be either."""
        cells = self.cells(i)
        numbers, words = self.tally(i)
        below = [j for j in range(i + 1, len(self.rows)) if self.fits(j)]
        if not numbers or not below:
            return words > 0 and not (is_date(cells[0]) and not self.numeric[0])
        leading = [self.rows[j][1][0] for j in below]
        if not self.numeric[0]:
            if all(map(is_date, leading)):
                return not is_date(cells[0])
            if not cells[0] and all(leading):
                return True
        indexed = not is_number(self.values[i][0]) and all(map(_WHOLE.fullmatch, leading))
        if indexed and not cells[0] and len(set(leading)) == len(leading) > 1 + (leading[0] != "0"):
            return True
        own = [cell for cell, v in zip(cells, self.values[i], strict=False) if is_number(v)]
        body = [
            (cell, value)
            for j in below
            for cell, value, above in zip(
                self.cells(j), self.values[j], self.values[i], strict=False
            )
            if is_number(value) and is_number(above)
        ]
        whole = sum(bool(_WHOLE.fullmatch(cell)) for cell, _ in body) / max(len(body), 1)
        if own == [str(j) for j in range(len(own))]:  # what pandas calls unnamed columns
            second = [float(value) for _, value in body[: len(own)]]
            # Ranges and rankings may really start with such a row.
            ranges = len({b - a for a, b in pairwise(second)}) == 1
            ranges |= set(second) == set(range(len(own)))
            unlike = whole < 1 or all(float(value) < len(own) - 1 for _, value in body)
            unlike |= len(own) > 4 and not ranges
            if words or (indexed and not cells[0] and unlike):
                if unlike or len(own) > 1:
                    return True
            elif (whole == 0 and len(body) > 1) or (len(own) > 2 and unlike):
                return True
            doubt = words > 0 or len(own) > 2 or (whole < 0.5 and len(body) > 1)
        else:  # years or parameters
            odd = all(map(_WHOLE.fullmatch, own)) and whole < 0.1
            if words and odd:
                return True
            rising = odd and len(own) > 1 and all(int(a) < int(b) for a, b in pairwise(own))
            doubt = words > 0 or (rising and len(body) > 5)
        if doubt:
            raise InputError(
                f"Line {self.rows[i][0]} ({quote(', '.join(cells))}) could be column names or "
                "data. Pass --header yes if it names the columns, or --header no if it is data."
            )
        return False

    def check_commas(self, first: int) -> None:
        """Refuse two columns of whole numbers that may be one column with decimal commas."""
        body = [cells for _, cells in self.rows[first:]]
        if len(self.numeric) != 2 or not all(
            re.fullmatch(r"-?\d+(,\d+)?", ",".join(cells)) for cells in body
        ):
            return
        one_name = first > 0 and len(self.cells(first - 1)) == 1
        if one_name or any(re.search(r"^-0,|,0\d", ",".join(cells)) for cells in body):
            raise InputError(
                f"Line {self.rows[first][0]} ({quote(','.join(body[0]))}) could be one number or "
                "two. Pass --separator semicolon for decimal commas, or --separator comma for two "
                "columns."
            )

    def check_titles(self, titles: int, settled: bool, skipped: int) -> None:
        """Refuse to skip numbers, or names that do not match the columns, as titles."""
        for i in reversed(range(titles)):
            line, cells = self.rows[i]
            numbers, filled = sum(map(is_number, self.values[i])), sum(map(bool, cells))
            names = not settled and i == titles - 1 and filled > 1 and len(self.numeric) > 1
            if 2 * numbers > filled or names:
                start = self.rows[titles][0]
                earlier = "" if names else f", or --lines {skipped + 1}-{line} for the rows above"
                raise InputError(
                    f"Line {line} ({quote(', '.join(cells))}) has {count(len(cells), 'cell')} and "
                    f"is no part of the table of {count(len(self.numeric), 'column')} below it. "
                    f"Pass --lines {start}- for that table{earlier}."
                )
