"""A progress bar on standard error."""

__lazy_modules__ = ["rich.console", "rich.progress"]

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress

from jaxrc._core.results import Estimate

type Reporter = Callable[[Estimate, float], None]
"""Takes the running estimate and the share of the work that is done."""


@contextlib.contextmanager
def reporting(progress: bool | Reporter | None) -> Iterator[Reporter]:
    """The caller's own reporter, or a bar. None shows the bar on a terminal only."""
    if callable(progress):
        yield progress
    elif sys.stderr.isatty() if progress is None else progress:
        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("starting", total=1.0)
            yield lambda found, share: bar.update(task, description=repr(found), completed=share)
    else:
        yield lambda found, share: None
