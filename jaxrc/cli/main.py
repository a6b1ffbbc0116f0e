"""Parses the arguments, runs one command, and turns refusals into messages."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from jaxrc import __version__
from jaxrc._core.errors import InputError
from jaxrc._core.text import printable
from jaxrc.bench.suite import QUICK, STANDARD
from jaxrc.cli.output import check_paths, emit
from jaxrc.cli.schema import COMMANDS
from jaxrc.cli.settings import add_flags, gather


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `jaxrc`. The status is 0, or 1 for a failed check, 2 for bad input and 130 for Ctrl-C."""
    flags = vars(_parser().parse_args(arguments))
    command, config = flags.pop("command"), flags.pop("config")
    if command == "bench" and config is None:
        config = QUICK if flags.get("quick") else STANDARD
    try:
        settings = gather(command, flags, config)
        check_paths(settings)
        outcome = importlib.import_module(f"jaxrc.cli.{command}").run(settings)
        emit(outcome, settings)
        status = outcome.status
    except KeyboardInterrupt:
        print("jaxrc: interrupted", file=sys.stderr)
        status = 130
    except BrokenPipeError:  # the reader has gone, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError, MemoryError) as error:
        print(f"jaxrc: error: {printable(str(error)) or 'out of memory'}", file=sys.stderr)
        return 2
    if status == 130 and arguments is None:
        sys.stdout.flush()
        os._exit(status)  # a normal exit would wait for the device to finish its call
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxrc", description="Rademacher complexity by Monte Carlo, on CPU and GPU."
    )
    parser.add_argument("--version", action="version", version=f"jaxrc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (summary, _) in COMMANDS.items():
        add_flags(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False), name
        )
    return parser
