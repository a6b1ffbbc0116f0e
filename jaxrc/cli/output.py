"""A command's result, on the terminal and in files."""

__lazy_modules__ = ["matplotlib.figure", "rich.console", "rich.table"]

import contextlib
import csv
import dataclasses
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

from jaxrc import __version__
from jaxrc._core.errors import InputError
from jaxrc._core.files import replace_file
from jaxrc._core.text import printable
from jaxrc.cli.schema import Common
from jaxrc.cli.settings import Settings
from jaxrc.cli.signals import signals

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a command found.

    Attributes:
        lines: For the terminal.
        record: For JSON.
        rows: For CSV. The default is `record`, as one row.
        figure: Draws the picture for --plot, unless the command has refused that flag.
    """

    lines: list[str]
    record: dict[str, Any]
    figure: Callable[[], "Figure"] | None  # quoted, or the dataclass would load matplotlib
    rows: list[dict[str, Any]] | None = None
    status: int = 0


def complain(message: str) -> None:
    """One line on standard error, if that is still there."""
    with contextlib.suppress(OSError):
        print(f"jaxrc: {printable(message)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def attempt(what: str, failures: list[str]) -> Iterator[None]:
    """A step whose failure must cost nothing else: it is reported, and added to `failures`."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else repr(error)
        failures.append(f"{what} failed: {getattr(error, 'strerror', None) or cause}")
        if not isinstance(error, BrokenPipeError):  # the reader has gone, as `head` does
            complain(f"error: {failures[-1]}")


def emit(outcome: Outcome, settings: Settings) -> int:
    """Save, print and draw the outcome, each whatever becomes of the others. Gives the status."""
    common = settings[Common]
    if (jax := _computing_jax(settings)) and jax.process_index():
        return outcome.status
    failures: list[str] = []
    with attempt(f"writing {common.output!r}", failures):
        save(outcome, settings)
    with attempt("printing the result", failures):
        lines = (printable(line) for part in outcome.lines for line in part.split("\n"))
        _show(_as_json(outcome, settings) if common.json else "\n".join(lines))
    if common.plot is not None and outcome.figure and not signals.status:
        with attempt(f"drawing {common.plot!r}", failures):
            picture = io.BytesIO()
            with signals.stoppable():
                outcome.figure().savefig(picture, format=Path(common.plot).suffix[1:].lower())
            replace_file(common.plot, picture.getvalue())
    return 2 if failures else outcome.status


def save(outcome: Outcome, settings: Settings) -> None:
    """Write the file of --output, if there is one."""
    if (path := settings[Common].output) is None:
        return
    if Path(path).suffix.lower() == ".csv":
        about = _about(settings)
        text = _as_csv([row | about for row in outcome.rows or [outcome.record]])
    else:
        text = _as_json(outcome, settings)
    replace_file(path, text.encode())


def _computing_jax(settings: Settings) -> Any:
    """JAX, if the work was done here. Asking it for devices would take a card from `bench`."""
    return None if settings.command == "bench" else sys.modules.get("jax")


def _about(settings: Settings) -> dict[str, Any]:
    about: dict[str, object] = {
        "format": FORMAT,
        "version": __version__,
        "command": settings.command,
        "seed": settings[Common].seed,
    }
    if jax := _computing_jax(settings):
        about["device"] = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    return about | {"settings": settings.flat()}


def _as_json(outcome: Outcome, settings: Settings) -> str:
    return msgspec.json.format(_encode(outcome.record | _about(settings))).decode()


def _show(text: str) -> None:
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        print(text, flush=True)
    except OSError:  # Python would try again at exit, and fail aloud
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    """Aligned columns. With a `header`, all but the first are numbers, set to the right."""
    grid = Table(box=None, show_header=bool(header), padding=(0, 0, 0, 2))
    for index, name in enumerate(header):
        grid.add_column(printable(name), justify="right" if index else "left")
    for row in rows:
        grid.add_row(*(printable(str(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=10_000, markup=False, emoji=False, color_system=None).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _encode(value: object) -> bytes:
    """Infinity becomes null."""
    return msgspec.json.encode(value, enc_hook=lambda array: array.tolist())


def _as_csv(rows: list[dict[str, Any]]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, dict | list | tuple):
            return _encode(value).decode()
        if not isinstance(value, str):
            return value
        value = printable(value)
        # A spreadsheet would run such text as a formula.
        return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value

    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()
