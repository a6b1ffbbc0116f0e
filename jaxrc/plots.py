"""Pictures of results. Each function returns a matplotlib `Figure`; save it with `savefig`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxrc
from jaxrc._core.errors import InputError
from jaxrc._core.results import Estimate, rounded_up
from jaxrc._core.text import printable
from jaxrc._core.types import Array, ArrayLike, Scalar

if TYPE_CHECKING:
    from jaxrc.bench.report import Report
    from jaxrc.classes.base import FunctionClass

__all__ = ["bench", "certificate", "convergence", "haircut", "loss", "suprema", "sweep"]

_MOST_BARS = 25


def convergence(history: Sequence[Estimate], bounds: Mapping[str, Scalar] | None = None) -> Figure:
    """The running estimate that `run(history=...)` recorded, with its band and any `bounds`.

    Example:
        >>> x, history = np.random.default_rng(0).standard_normal((32, 2)), []
        >>> found = jaxrc.run(jaxrc.Finite(), x, key=0, rtol=0.01, history=history)
        >>> figure = jaxrc.plots.convergence(history, {"massart": jaxrc.bounds.massart(x)})
    """
    if not history:
        raise InputError("the history is empty: pass a list as history= to jaxrc.run first")
    last = history[-1]
    figure, axes = _figure(
        f"{last.law.title()} complexity: {last.plus_minus} ({last.kind})", 2 if bounds else 1
    )
    draws = [max(found.draws, 1) for found in history]  # a closed form takes none
    for panel in axes:
        _band(panel, draws, history)
        panel.set(xscale="log", xlabel="sign vectors drawn", ylabel="complexity")
    for index, (name, value) in enumerate((bounds or {}).items(), 1):
        label = f"{name}: {rounded_up(value)}"
        axes[1].axhline(float(value), color=f"C{index}", ls="--", label=label)
    if bounds:
        axes[0].set_title("close up")
        axes[1].set(
            title="beside the upper bounds", ylim=(0, 1.1 * max(*bounds.values(), last.value) or 1)
        )
    axes[-1].legend(loc="lower right")
    return figure


def suprema(found: "jaxrc.Quantile") -> Figure:
    """The distribution of the single suprema behind the result of `jaxrc.quantile`.

    Example:
        >>> x = np.random.default_rng(0).standard_normal((32, 2))
        >>> figure = jaxrc.plots.suprema(jaxrc.quantile(jaxrc.Finite(), x, key=0, level=0.95))
    """
    figure, (axes,) = _figure(f"The supremum over {len(found.suprema):,} sign vectors")
    axes.hist(found.suprema, bins=60, color="C0", alpha=0.7)
    mean = float(np.mean(found.suprema))
    axes.axvline(mean, color="C1", label=f"mean: {mean:.3g}")
    axes.axvline(
        found.value,
        color="C3",
        ls="--",
        label=f"{100 * found.level:g}% quantile: {found.value:.3g}",
    )
    axes.set(xlabel="sup (1/n) Σ σᵢ f(xᵢ)", ylabel="sign vectors")
    axes.legend()
    return figure


def sweep(found: "jaxrc.Sweep") -> Figure:
    """A sweep with its closed-form bounds, on logarithmic axes.

    Example:
        >>> x = [[3.0, 0.0], [0.0, 4.0]]
        >>> found = jaxrc.sweep(jaxrc.Linear(), x, over="radius", values=[1, 2], key=0)
        >>> jaxrc.plots.sweep(found).get_suptitle()
        'Rademacher complexity against radius'
    """
    figure, (axes,) = _figure(f"{found.estimates[0].law.title()} complexity against {found.over}")
    _band(axes, found.values, found.estimates)
    for name in found.bounds[0]:
        axes.plot(
            found.values, [point[name] for point in found.bounds], "--", label=f"bound: {name}"
        )
    positive = found.values[-1] > 0 and any(each.value > 0 for each in found.estimates)
    scale = "log" if positive else "linear"
    axes.set(xscale=scale, yscale=scale, xlabel=found.over, ylabel="complexity")
    axes.legend()
    return figure


def certificate(found: "jaxrc.Certificate | jaxrc.MarginCertificate | jaxrc.ModelBounds") -> Figure:
    """The terms that add up to a certificate's bound.

    Example:
        >>> errors = np.random.default_rng(0).random((100, 3)) < 0.1
        >>> figure = jaxrc.plots.certificate(jaxrc.certify_models(errors, key=0, loss_range=(0, 1)))
    """
    bars: dict[str, dict[str, float]]
    if isinstance(found, jaxrc.ModelBounds):
        mean = {"mean loss": float(found.empirical_risks[found.best])}
        limits = {name: values[found.best] for name, values in found.bounds.items()}
        del limits["rademacher"]
        bars = {
            name.replace("_", " "): mean | {"union bound's allowance": limit - mean["mean loss"]}
            for name, limit in {
                f"headline, at δ = {found.method_delta:.3g}": found.risk_bound,
                **limits,
            }.items()
        }
        bars["Rademacher"], delta, what = (
            mean | found.rademacher.terms,
            found.delta,
            "risk of the best model",
        )
    elif isinstance(found, jaxrc.MarginCertificate):
        bars = {"margin bound": found.terms}
        delta, what = found.certificate.delta, "error rate"
    else:
        bars, delta, what = {"gap": found.terms}, found.delta, "risk − empirical risk"
    title = f"Bound on the {what}, with probability {1 - delta:.12g}{' (vacuous)' * found.vacuous}"
    figure, (axes,) = _figure(title, height=2.2 + 0.45 * len(bars))
    ends = np.zeros(len(bars))
    for term in dict.fromkeys(term for terms in bars.values() for term in terms):
        widths = np.array([terms.get(term, 0.0) for terms in bars.values()])
        drawn = axes.barh(list(bars), widths, 0.6, left=ends, label=term)
        ends = ends + widths
    axes.bar_label(drawn, [rounded_up(end) for end in ends], padding=3)
    axes.set(xlabel=what, xlim=(min(0, ends.min()), 1.15 * max(ends.max(), 1e-300)))
    axes.invert_yaxis()
    return _with_legend(figure)


def haircut(found: "jaxrc.Haircut") -> Figure:
    """The best Sharpe ratios, beside the haircut and their sign-flip thresholds.

    Example:
        >>> returns = np.random.default_rng(0).standard_normal((32, 2))
        >>> figure = jaxrc.plots.haircut(jaxrc.haircut(returns, 12, key=0))
    """
    best = found.ranking[:_MOST_BARS]
    title = f"The {len(best)} best of {len(found.sharpe):,} strategies, δ = {found.delta:g}"
    figure, (axes,) = _figure(title, height=2.2 + 0.25 * len(best))
    places = np.arange(len(best))
    # A strategy that cannot be judged gets no bar, whose length would only mislead.
    passable = np.isfinite(found.inflation[best])
    axes.barh(places[passable], found.sharpe[best][passable], 0.6, label="Sharpe ratio")
    axes.plot(
        found.flip_thresholds[best],
        places,
        "|",
        color="C1",
        ms=14,
        mew=2.5,
        label="sign-flip threshold (approximate)",
    )
    haircuts = np.repeat(np.where(passable, found.ras_haircuts[best], np.nan), 2)
    label = f"RAS haircut: {found.ras_haircut:.2f} on {found.periods:,} periods"
    axes.plot(haircuts, np.ravel([places - 0.5, places + 0.5], "F"), "C3--", label=label)
    names = [_text(found.columns[j][:40]) if found.columns else str(j) for j in best]
    for i, live in enumerate(found.live_periods[best]):
        remarks = [f"{live:,} of {found.periods:,}"] * int(live != found.periods)
        remarks += [] if passable[i] else ["not judged"]
        names[i] += f" ({', '.join(remarks)})" * bool(remarks)
    axes.set_yticks(places, names)
    axes.set(xlabel="annualised Sharpe ratio", ylim=(len(best) - 0.5, -0.5))
    return _with_legend(figure)


def loss(
    fn: Callable[..., Array],
    cls: "FunctionClass",
    x: "ArrayLike | jaxrc.Stream",
    y: ArrayLike | None = None,
) -> Figure:
    """A loss over the scores that `cls` can attain on `x`, and its slope beside the bound.

    Example:
        >>> scores, y = [[2.0, 0.0], [0.0, 2.0]], [1, 1]
        >>> figure = jaxrc.plots.loss(jaxrc.losses.hinge(), jaxrc.Finite(), scores, y)
    """
    fn = jaxrc.Loss(fn)
    if fn.is_vector:
        raise InputError(f"{fn.name} takes a vector of scores, which has no curve to draw")
    found = jaxrc.estimate(jaxrc.contract(fn, cls), x, y, key=0, draws=1, signs="iid")
    limit, scores = (
        float(found.details["lipschitz"]),
        np.linspace(found.details["score_min"], found.details["score_max"], 513),
    )
    figure, (values, slopes) = _figure(f"{_text(fn.name)} on the attainable scores", 2)
    # The least and the greatest label show the range of the curves.
    for label in [None] if y is None else np.unique([np.asarray(y).min(), np.asarray(y).max()]):
        with jax.enable_x64(True), np.errstate(invalid="ignore"):
            curve = np.asarray(fn(scores, label))
            secants = np.abs(np.diff(curve) / np.diff(scores))
        name = "loss" if label is None else f"label {label:g}"
        values.plot(scores, curve, label=name)
        slopes.plot((scores[1:] + scores[:-1]) / 2, secants, label=name)
    evidence = "proved" if found.kind == "upper" else "heuristic"
    slopes.axhline(
        limit, color="C3", ls="--", label=f"largest constant ({evidence}): {rounded_up(limit)}"
    )
    values.set(xlabel="score", ylabel="loss")
    slopes.set(xlabel="score", ylabel="|slope|", ylim=(0, None))
    return _with_legend(figure)


def bench(*reports: "Report") -> Figure:
    """Draws a second for each workload: jaxrc on each device, and its peers.

    Example:
        After `jaxrc bench --output bench.json`:

        >>> import pathlib, msgspec
        >>> from jaxrc.bench.report import Report
        >>> report = msgspec.json.decode(pathlib.Path("bench.json").read_bytes(), type=Report)
        >>> figure = jaxrc.plots.bench(report)
    """
    rates: dict[str, dict[str, float]] = {}
    for index, report in enumerate(reports, 1):
        for result in report.results:
            run = f"{result.backend}, run {index}" if len(reports) > 1 else result.backend
            for timing in result.timings[: 1 if len(reports) > 1 else None]:
                if timing.missing is None:
                    series = rates.setdefault(_text(f"{timing.name} ({run})"), {})
                    series[_text(result.workload.name)] = timing.draws / timing.seconds
    names = list(dict.fromkeys(name for series in rates.values() for name in series))
    figure, (axes,) = _figure(
        "Sign vectors a second", height=2 + 0.18 * len(names) * (len(rates) + 1)
    )
    for index, (label, series) in enumerate(rates.items()):
        places = np.arange(len(names)) + 0.8 * ((index + 0.5) / len(rates) - 0.5)
        axes.barh(
            places, [series.get(name, math.nan) for name in names], 0.8 / len(rates), label=label
        )
    axes.set_yticks(range(len(names)), names)
    axes.set(xscale="log", xlabel="draws a second, warm")
    axes.invert_yaxis()
    return _with_legend(figure)


def _figure(title: str, panels: int = 1, height: float = 4.2) -> tuple[Figure, list[Axes]]:
    figure = Figure((7.5 if panels == 1 else 10, height), dpi=120, layout="constrained")
    figure.suptitle(title)
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _with_legend(figure: Figure) -> Figure:
    entries = figure.axes[-1].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _band(axes: Axes, places: Sequence[float], estimates: Sequence[Estimate]) -> None:
    axes.plot(
        places,
        [float(found) for found in estimates],
        "o-",
        ms=3,
        label=f"estimate ({estimates[-1].kind})",
    )
    lo, hi = np.array([found.interval() for found in estimates]).T
    axes.fill_between(places, lo, hi, alpha=0.25, lw=0, label="95% interval")


def _text(text: str) -> str:
    """A user's text, which must not be read as a formula."""
    return printable(text).replace("$", r"\$")
