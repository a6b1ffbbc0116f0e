"""`jaxrc sweep`."""

import msgspec

import jaxrc
from jaxrc._core.results import rounded_up
from jaxrc.cli import inputs
from jaxrc.cli.estimate import as_record, so_far
from jaxrc.cli.output import Outcome, table
from jaxrc.cli.schema import Common, Draws, Sweeping
from jaxrc.cli.settings import Settings


def run(settings: Settings) -> Outcome:
    """One row for each point."""
    data = inputs.read(settings)
    options = msgspec.structs.asdict(settings[Sweeping]) | msgspec.structs.asdict(settings[Draws])
    cls = inputs.make_class(settings, data)
    found, stopped = so_far(jaxrc.sweep, cls, data.x, data.y, key=settings[Common].seed, **options)
    points = list(zip(found.values, found.estimates, found.bounds, strict=True))
    results = [
        {found.over: at} | as_record(each) | {"bounds": bounds} for at, each, bounds in points
    ]
    rows = [
        (f"{at:.10g}", each.plus_minus, each.kind, *map(rounded_up, bounds.values()))
        for at, each, bounds in points
    ]
    header = (found.over, "complexity", "kind", *found.bounds[0])
    lines = [data.summary, f"Class: {inputs.describe(settings)}", table(rows, header)]
    lines += ["Interrupted: these are the points that were done."] * stopped
    record = {"over": found.over, "results": results, "interrupted": stopped} | data.record
    return Outcome(lines, record, lambda: jaxrc.plots.sweep(found), results)
