"""Users' text in messages, and the numbers and ranges that users type."""

import contextlib
import re
import shlex
import sys

from jaxrc._core.errors import InputError
from jaxrc._core.text import printable

END = sys.maxsize


def quote(text: object) -> str:
    """A cell or a name, escaped, quoted and cut short."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: list[str]) -> str:
    """The first few items, and how many follow."""
    return ", ".join(items[:8]) + (f" and {len(items) - 8:,} more" if len(items) > 8 else "")


def count(number: int, noun: str) -> str:
    """Such as "1 row" or "1,142 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def summarise(shape: tuple[int, ...], notes: list[str]) -> str:
    """What was read, in a line."""
    size = f"Read {count(shape[0], 'row')} of {count(shape[1], 'column')}"
    return printable("; ".join([size, *notes]) + ".")


def flag(name: str, *values: str) -> str:
    """A flag and its values, as they can be pasted into a shell."""
    value = ",".join(values)
    return f"--{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"


def choose(name: str, wanted: str | None, choices: list[str]) -> str:
    """The part of a file that the flag `name` asks for, or else its only part."""
    if wanted in choices or (wanted is None and len(choices) == 1):
        return choices[0] if wanted is None else wanted
    flags = listing([flag(name, each) for each in choices]) or "it is empty"
    raise InputError(f"Choose one of the file's {name}s: {flags}.")


def whole(text: str) -> int:
    """The whole number in 1000, +1_000, 1,000, 1000. or 1e3. Raises ValueError for other text."""
    text = text.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) else text
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text)) if re.search("[.eE]", text) else int(text)


def span(text: str, name: str) -> range:
    """The 0-based range meant by "3", "3-7" or "3-", given to the flag `name`."""
    first, dash, last = text.strip().partition("-")
    with contextlib.suppress(ValueError):
        start = whole(first)
        stop = whole(last) if last else END if dash else start
        if 1 <= start <= stop <= END:
            return range(start - 1, stop)
    raise InputError(f"--{name} takes 3, 3-7 or 3-, counting from 1, and not {quote(text)}.")
