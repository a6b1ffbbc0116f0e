"""A command's result, on the terminal and in files."""

import csv
import dataclasses
import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from jaxrc import __version__
from jaxrc._core.errors import InputError
from jaxrc._core.text import printable
from jaxrc.cli.schema import PATHS, Common
from jaxrc.cli.settings import Settings

FORMAT = 1
_SUFFIXES = {"output": (".json", ".csv"), "plot": (".png", ".svg")}


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a command found.

    Attributes:
        lines: For the terminal.
        record: For JSON.
        rows: For CSV. The default is `record`, as one row.
        figure: Draws the picture for --plot.
    """

    lines: list[str]
    record: dict[str, Any]
    figure: Callable[[], Any]
    rows: list[dict[str, Any]] | None = None
    status: int = 0


def check_paths(settings: Settings) -> None:
    """Refuse, before any work, a file that could not be written or that would replace an input."""
    flat = settings.flat()
    paths = {key: Path(flat[key]) for key in PATHS if key in flat}
    for key, suffixes in _SUFFIXES.items():
        if (path := paths.get(key)) is None:
            continue
        if path.suffix.lower() not in suffixes:
            raise InputError(f"--{key} must end in {' or '.join(suffixes)}, got {str(path)!r}")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"--{key} {str(path)!r} cannot be written: is its folder there?")
        others = [other for name, other in paths.items() if name != key]
        if path.resolve() in [
            Path(other).resolve() for other in (*others, *flat.get("compare", ()))
        ]:
            raise InputError(f"--{key} {str(path)!r} would overwrite a file that this command uses")


def emit(outcome: Outcome, settings: Settings) -> None:
    """Print the outcome, and write the files that were asked for."""
    common = settings[Common]
    about = {
        "format": FORMAT,
        "version": __version__,
        "command": settings.command,
        "seed": common.seed,
    }
    if jax := sys.modules.get("jax"):
        if jax.process_index():
            return
        about["device"] = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    about["settings"] = settings.flat()
    text = msgspec.json.format(_encode(outcome.record | about)).decode()
    lines = (printable(line) for part in outcome.lines for line in part.split("\n"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(text if common.json else "\n".join(lines), flush=True)
    if common.output is not None:
        path = Path(common.output)
        if path.suffix.lower() == ".csv":
            text = _as_csv([row | about for row in outcome.rows or [outcome.record]])
        path.write_text(text, encoding="utf-8", newline="")
    if common.plot is not None and outcome.status != 130:
        outcome.figure().savefig(common.plot)


def table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> str:
    """Aligned columns. With a `header`, all but the first are numbers, set to the right."""
    from rich.console import Console
    from rich.table import Table

    grid = Table(box=None, show_header=bool(header), padding=(0, 0, 0, 2))
    for index, name in enumerate(header):
        grid.add_column(printable(name), justify="right" if index else "left")
    for row in rows:
        grid.add_row(*(printable(str(cell)) for cell in row))
    plain: dict[str, Any] = {
        "markup": False,
        "emoji": False,
        "highlight": False,
        "color_system": None,
    }
    Console(file=(text := io.StringIO()), width=10_000, **plain).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _encode(value: Any) -> bytes:
    """Infinity becomes null."""
    return msgspec.json.encode(value, enc_hook=lambda array: array.tolist())


def _as_csv(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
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
