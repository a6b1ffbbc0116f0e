"""`jaxrc bench`."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec

import jaxrc
from jaxrc._core.errors import InputError
from jaxrc.bench.harness import run_suite
from jaxrc.bench.report import FORMAT, OWN, Report, Result, short_name
from jaxrc.bench.suite import Suite
from jaxrc.cli.output import Outcome, complain, save, table
from jaxrc.cli.schema import Benching, Common
from jaxrc.cli.settings import Settings
from jaxrc.cli.signals import signals

_BASELINE = "tuned_numpy"
_LEGEND = (
    "A ratio is the peer's time to equal standard error over jaxrc's. Per draw leaves out the "
    "gain in variance."
)


def run(settings: Settings) -> Outcome:
    """Run a suite, or compare two saved runs."""
    own, suite = settings[Benching], settings[Suite]
    if own.compare is not None:
        return _compare({path: _load(path) for path in own.compare})
    if not suite.workloads:
        raise InputError("the suite has no [[workloads]]")

    def keep(report: Report) -> None:
        with contextlib.suppress(OSError):  # the last write reports it, if it lasts
            save(_outcome(report), settings)

    report = run_suite(suite, own.backends, settings[Common].seed, complain, keep)
    signals.hold()
    return _outcome(report)


def _outcome(report: Report) -> Outcome:
    """The status is 1 if contenders disagree, and otherwise 2 if something failed."""
    lines = []
    for backend, device in report.devices.items():
        if device is None:
            lines.append(f"{backend}: missing, so not measured")
            continue
        limits = f"{device.flops_per_second / 1e9:,.0f} GFLOP/s, "
        limits += f"{device.bytes_per_second / 1e9:,.0f} GB/s"
        lines += [
            f"{backend}: {device.name} (measured limits: {limits})",
            *_tables(report, backend),
        ]
    if sum(device is not None for device in report.devices.values()) > 1:
        lines += _compare({"": report}).lines
    lines += [_LEGEND] * bool(report.results)
    gaps = {what: f"failed: {cause}" for what, cause in report.failures.items()}
    for row, waiting in report.unmeasured.items():
        peers = "" if OWN in waiting else " beside " + ", ".join(map(short_name, waiting))
        gaps |= {row: f"was not measured{peers}"} if waiting else {}
    lines += [f"{what} {gap}" for what, gap in gaps.items()]
    status = 2 * bool(report.failures) if all(result.agree for result in report.results) else 1
    record = msgspec.to_builtins(report)
    rows = record["results"] + [{"gap": f"{what} {gap}"} for what, gap in gaps.items()]
    return Outcome(lines, record, lambda: jaxrc.plots.bench(report), rows, status)


def _tables(report: Report, backend: str) -> list[str]:
    results = [result for result in report.results if result.backend == backend]
    peers = list(dict.fromkeys(name for result in results for name in result.speedups))
    costs = ("workload", "draws/s", "warm ms", "compile s", "peak MB", "of limit", "values")
    ratios: list[tuple[str, ...]] = [
        (
            result.workload.name,
            *(_times(result.speedups.get(peer)) for peer in peers),
            _times(result.per_draw),
            _verdict(result),
        )
        for result in results
    ]
    ratios.append(("geometric mean", *(_times(report.geometric_mean(backend, p)) for p in peers)))
    missing = {t.name: t.missing for result in results for t in result.timings if t.missing}
    return [
        table(map(_costs, results), costs),
        table(ratios, ("ratio to", *peers, "per draw", "target")),
        *(f"  {name} is missing: {cause}" for name, cause in missing.items()),
        "",
    ]


def _costs(result: Result) -> tuple[str, ...]:
    own = result.timings[0]
    return (
        result.workload.name,
        f"{result.draws_per_second:,.0f}",
        f"{own.seconds * 1e3:,.1f}",
        f"{own.compile_seconds:.2f}",
        "-" if own.peak_bytes is None else f"{own.peak_bytes / 1e6:,.0f}",
        "-" if result.share_of_limit is None else f"{result.share_of_limit:.0%}",
        "agree" if result.agree else "DIFFER",
    )


def _verdict(result: Result) -> str:
    target, ratio = result.workload.target, result.speedups.get(_BASELINE, result.speedup)
    if target is None or ratio is None or result.backend != "cpu":
        return "-"
    return f"{target:g}× {'met' if ratio >= target else 'MISSED'}"


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 2 else 2}f}×"


def _load(path: str) -> Report:
    try:
        report = msgspec.json.decode(Path(path).read_bytes(), type=Report)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not the JSON output of jaxrc bench: {error}") from None
    if report.format != FORMAT:
        raise InputError(f"{path} has format {report.format}, and this jaxrc reads format {FORMAT}")
    return report


def _compare(reports: dict[str, Report]) -> Outcome:
    """jaxrc's own speed in each run and back end, as a ratio to that in the first."""
    columns: dict[str, dict[str, Result]] = {}
    for path, report in reports.items():
        for result in report.results:
            device = report.devices[result.backend]
            title = f"{Path(path).name} {device.name if device else result.backend}".strip()
            title = f"{path} {title}" if result.workload.name in columns.get(title, ()) else title
            columns.setdefault(title, {})[result.workload.name] = result
    rows: list[dict[str, Any]] = []
    for name in dict.fromkeys(name for column in columns.values() for name in column):
        found = {title: column[name] for title, column in columns.items() if name in column}
        first = next(iter(found.values())).timings[0].cost
        rows += [
            {
                "workload": name,
                "run": title,
                "draws_per_second": result.draws_per_second,
                "ratio": first / cost if (cost := result.timings[0].cost) else None,
            }
            for title, result in found.items()
        ]
    shown = [
        (r["workload"], r["run"], f"{r['draws_per_second']:,.0f}", _times(r["ratio"])) for r in rows
    ]
    lines = [table(shown, ("workload", "run", "draws/s", "against the first"))]
    return Outcome(lines, {"results": rows}, lambda: jaxrc.plots.bench(*reports.values()), rows)
