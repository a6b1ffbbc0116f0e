"""`jaxrc estimate`."""

__lazy_modules__ = ["matplotlib.figure"]

import contextlib
import math
from collections.abc import Callable
from typing import Any

import msgspec
from matplotlib.figure import Figure

import jaxrc
from jaxrc._core.errors import InputError
from jaxrc._core.results import MEANINGS, Estimate, rounded_up
from jaxrc._core.types import Scalar
from jaxrc._studies.bracket import upper_side
from jaxrc.classes._search.trust import IN_WORDS
from jaxrc.cli import cluster, inputs
from jaxrc.cli.output import Outcome, attempt, table
from jaxrc.cli.schema import Common, Draws, Estimating, Functions
from jaxrc.cli.settings import Settings
from jaxrc.cli.signals import signals

_LIMITS = ("rtol", "atol", "seconds", "checkpoint", "shard")
_BOUNDS_ENTRIES = 2**28


def run(settings: Settings) -> Outcome:
    """The estimate with the closed forms beside it, or for ascent, the bracket."""
    own, common, chosen = settings[Estimating], settings[Common], settings[Functions]
    family = inputs.family(chosen)
    if own.picture == "loss" and not chosen.loss:
        raise InputError("--picture loss needs --loss")
    if own.critical_radius:
        return _critical(settings)
    if own.distributed:
        cluster.join()
    data = inputs.read(settings, streams=family.streams and chosen.level is None)
    cls = inputs.make_class(settings, data)
    draws = msgspec.structs.asdict(settings[Draws])
    law = settings[Draws].law
    limits = {name: getattr(own, name) for name in _LIMITS}
    history: list[Estimate] | None = [] if common.plot and own.picture == "convergence" else None
    options = {"key": common.seed, "history": history, **draws, **limits}
    found, stopped = so_far(jaxrc.run, cls, data.x, data.y, **options)
    record = as_record(found) | data.record
    rows = _rows("lower" if found.kind == "lower" else "complexity", found)
    bounds: dict[str, Scalar] = {}
    failures: list[str] = []
    with (
        contextlib.suppress(KeyboardInterrupt),
        attempt("the upper bound", failures),
        signals.stoppable(),
    ):
        if found.kind == "lower":
            upper = upper_side(found, cls, data.x, data.y, key=common.seed, **draws)
            record |= {"lower": as_record(found), "upper": as_record(upper)}
            rows += _rows("upper", upper)
            bounds = {"upper bound": upper.value} if upper.value < math.inf else {}
        elif math.prod(data.x.shape) <= _BOUNDS_ENTRIES if own.bounds is None else own.bounds:
            bounds = record["bounds"] = jaxrc.bounds.closed_forms(cls, data.x, data.y, law=law)
            rows += [(f"bound: {name}", rounded_up(value)) for name, value in bounds.items()]
    record |= {"interrupted": bool(signals.status), "notes": (*found.notes, *failures)}
    lines = [data.summary, table([("class", inputs.describe(settings)), *rows])]
    if signals.status:
        lines.append(f"Interrupted{': this is the estimate so far' * stopped}.")

    def figure() -> Figure:
        if own.picture == "loss" and (loss := inputs.make_loss(settings)):
            scores = inputs.make_scores(settings, data)
            return jaxrc.plots.loss(loss, scores, data.x, data.y)
        if own.picture == "suprema":
            size = min(found.draws, 2**16) or None
            return jaxrc.plots.suprema(
                jaxrc.quantile(cls, data.x, data.y, key=common.seed, draws=size, law=law)
            )
        return jaxrc.plots.convergence(history or [found], bounds)

    return Outcome(lines, record, figure, status=2 if failures else 0)


def so_far[T](call: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, bool]:
    """The result of `call`, and whether a signal cut it short. A later one cannot lose it."""
    try:
        return call(*arguments, **options), False
    except jaxrc.Interrupted as interrupted:
        if interrupted.estimate is None:
            raise
        return interrupted.estimate, True
    finally:
        signals.hold()


def _critical(settings: Settings) -> Outcome:
    own, common = settings[Estimating], settings[Common]
    unused = {name: getattr(own, name) for name in ("rtol", "atol", "seconds", "checkpoint")}
    unused |= {"level": settings[Functions].level, "plot": common.plot}
    for name, value in (unused | {"distributed": own.distributed or None}).items():
        if value is not None:
            raise InputError(f"--{name} does not apply to --critical-radius")
    data, draws = inputs.read(settings), msgspec.structs.asdict(settings[Draws])
    cls = inputs.make_class(settings, data, jaxrc.compose)
    found = jaxrc.critical_radius(cls, data.x, data.y, key=common.seed, **draws)
    rows = [("class", inputs.describe(settings)), *_rows("critical radius", found)]
    return Outcome([data.summary, table(rows)], as_record(found) | data.record, None)


def as_record(found: Estimate) -> dict[str, Any]:
    """An estimate's fields, for JSON."""
    names = ("value", "stderr", "kind", "draws", "blocks", "signs", "law", "details", "notes")
    return {name: getattr(found, name) for name in names} | {"interval": found.interval()}


def _rows(title: str, found: Estimate) -> list[tuple[str, str]]:
    if found.value == math.inf:
        return [(title, "infinite"), *(("  note", note) for note in found.notes)]
    rows = [(title, found.plus_minus)]
    if found.stderr:
        rows.append(("  95% interval", " to ".join(map(found.digits, found.interval()))))
    rows.append(("  kind", f"{found.kind}: {MEANINGS[found.kind]}"))
    rows.append(("  draws", found.origin.removesuffix(" draws")))
    figures = {name: value for name, value in found.details.items() if name not in IN_WORDS}
    rows += [(f"  {name}", f"{value:.4g}") for name, value in figures.items()]
    return rows + [("  note", note) for note in found.notes]
