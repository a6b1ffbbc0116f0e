"""Parses the arguments, runs one command, and turns refusals into messages."""

import argparse
import contextlib
import importlib
import os
from collections.abc import Sequence
from typing import NoReturn

from jaxrc import __version__
from jaxrc._core.errors import InputError
from jaxrc._core.text import printable
from jaxrc.bench.suite import QUICK, STANDARD
from jaxrc.cli.cache import cached
from jaxrc.cli.output import complain, emit
from jaxrc.cli.paths import check_paths
from jaxrc.cli.schema import COMMANDS, Common
from jaxrc.cli.settings import add_flags, gather
from jaxrc.cli.signals import signals


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `jaxrc`. The status is 0, 1 for a failed check, 2 for an error, or 128 + a signal."""
    flags = vars(_parser().parse_args(arguments))
    command, config = flags.pop("command"), flags.pop("config")
    if command == "bench" and config is None:
        config = QUICK if flags.get("quick") else STANDARD
    outcome = None
    with signals.handled():
        try:
            with signals.stoppable():
                settings = gather(command, flags, config)
                check_paths(settings)
                # A caller's process keeps its own JAX settings, and bench times true compiles.
                keep = arguments is None and command != "bench" and settings[Common].cache
                with cached() if keep else contextlib.nullcontext():
                    outcome = importlib.import_module(f"jaxrc.cli.{command}").run(settings)
            status = emit(outcome, settings)
        except KeyboardInterrupt as stop:
            kept = getattr(stop, "__notes__", ["nothing was saved"])[0]
            complain("interrupted" if outcome else f"interrupted before any result: {kept}")
            status = 130
        except (InputError, OSError, MemoryError) as error:
            complain(f"error: {str(error) or 'out of memory'}")
            status = 2
        if signals.status and arguments is None:
            os._exit(signals.status)  # a normal exit would wait for the device to finish its call
    return signals.status or status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="jaxrc", description="Rademacher complexity by Monte Carlo, on CPU and GPU."
    )
    parser.add_argument("--version", action="version", version=f"jaxrc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (summary, _) in COMMANDS.items():
        add_flags(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False), name
        )
    return parser
