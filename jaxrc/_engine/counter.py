"""A count of the draws on a terminal, for an estimate that would otherwise seem to hang."""

import sys
import time
from collections.abc import Iterator

QUIET_SECONDS = 2.0


def counted[T](calls: Iterator[T], each: int, draws: int) -> Iterator[T]:
    """The results of `calls`, of `each` draws. Once they are slow, one line says how far it is."""
    started, line = time.monotonic(), ""
    try:
        for index, result in enumerate(calls, 1):
            elapsed, done = time.monotonic() - started, min(index * each, draws)
            if elapsed >= QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
                left = elapsed * (draws / done - 1)
                line = f"jaxrc: {done:,} of {draws:,} draws, {left:,.0f} s left".ljust(len(line))
                print("\r" + line, end="", file=sys.stderr, flush=True)
            yield result
    finally:
        if line:
            print("\r" + " " * len(line), end="\r", file=sys.stderr, flush=True)
