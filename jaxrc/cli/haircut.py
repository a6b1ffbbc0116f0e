"""`jaxrc haircut`."""

import numpy as np
from msgspec.structs import asdict

import jaxrc
from jaxrc._core.errors import InputError
from jaxrc.cli import inputs
from jaxrc.cli.output import Outcome
from jaxrc.cli.schema import Backtest, Common, Confidence
from jaxrc.cli.settings import Settings
from jaxrc.tables import TableOptions

_OVERALL = (
    "ras_haircut",
    "ras_stderr",
    "complexity_term",
    "estimation_term",
    "union_term",
    "flip_quantile",
    "block_rows",
    "periods",
    "delta",
    "periods_per_year",
)
_EACH = (
    "sharpe",
    "adjusted_sharpe",
    "flip_thresholds",
    "passes_ras",
    "passes_flip",
    "p_values",
    "live_periods",
)


def run(settings: Settings) -> Outcome:
    """The haircut, and one row for each strategy."""
    options = asdict(settings[Backtest]) | asdict(settings[Confidence])
    if options["periods_per_year"] is None:
        raise InputError("give --periods-per-year: 12 for monthly returns, 252 for daily ones")
    # Each strategy is judged on the periods that it has. A filled one would pass for evidence.
    data = inputs.read(settings, keeps=("auto", *inputs.FILLS))
    names = [data.name(column) for column in range(data.x.shape[1])]
    if data.names is None and str(options["benchmark"]).isdigit():
        options["benchmark"] = data.name(int(options["benchmark"]) - 1)
    try:
        found = jaxrc.haircut(np.asarray(data.x), key=settings[Common].seed, names=names, **options)
    except InputError as error:
        raise InputError(f"{str(error).removesuffix('.')}. {data.summary}") from None
    lines = [data.summary]
    if (policy := settings[TableOptions].missing) in inputs.FILLS:
        lines.append(f"--missing {policy} fills nothing here: a made-up return is no evidence.")
    if options["benchmark"] is not None:
        lines.append(f"Returns are in excess of {options['benchmark']!r}.")
    overall = {name: getattr(found, name) for name in _OVERALL}
    columns = {"strategy": found.columns} | {name: getattr(found, name).tolist() for name in _EACH}
    strategies = [
        dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ]
    words = {name: getattr(found, name) for name in ("block_reason", "assumptions", "notes")}
    return Outcome(
        [*lines, repr(found), "It assumes:", *(f"  - {each}" for each in found.assumptions)],
        overall | words | {"strategies": strategies} | data.record,
        lambda: jaxrc.plots.haircut(found),
        [row | overall for row in strategies],
    )
