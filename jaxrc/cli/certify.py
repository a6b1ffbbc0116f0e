"""`jaxrc certify`."""

import dataclasses
from typing import Any

import msgspec

import jaxrc
from jaxrc._core.errors import InputError
from jaxrc._core.results import rounded_up
from jaxrc.cli import inputs
from jaxrc.cli.output import Outcome, table
from jaxrc.cli.schema import CLASSES, DEFAULT_CLASS, Certifying, Common, Confidence, Functions
from jaxrc.cli.settings import Settings

_SHOWN = 10
_TITLES = {
    "union_binomial": "exact binomial with a union",
    "union_kl": "KL with a union",
    "union_bernstein": "empirical Bernstein with a union",
    "rademacher": "Rademacher",
}


def run(settings: Settings) -> Outcome:
    """Bounds for a table of losses, or if the settings name a class, a certificate for it."""
    own, chosen = settings[Certifying], settings[Functions]
    if own.range is None:
        raise InputError(
            "give --range LO HI: the least and greatest loss on the whole population, which cannot "
            "be read off a sample"
        )
    columns = inputs.family(chosen) is CLASSES[DEFAULT_CLASS]  # they may be losses already
    is_table = columns and not (chosen.loss or chosen.symmetrize) and chosen.level is None
    if is_table and own.two_sided:
        raise InputError(
            "--two-sided is for a class with --loss; a table gets upper bounds on risks"
        )
    data = inputs.read_evidence(settings, own.range[1] if is_table else None)
    options = msgspec.structs.asdict(settings[Confidence])
    options |= {"key": settings[Common].seed, "loss_range": own.range, "inequality": own.inequality}
    options["chosen_without_sample"] = own.chosen_without_sample
    if is_table:
        return _models(jaxrc.certify_models(data.x, loss_type=own.loss_type, **options), data)
    if not (columns or chosen.model or chosen.loss):
        raise InputError("a certificate needs a bounded loss: give one such as --loss ramp")
    cls = inputs.make_class(settings, data, jaxrc.compose)
    found = jaxrc.certify(cls, data.x, data.y, two_sided=own.two_sided, **options)
    record = {"risk_bound": None, "method": "rademacher", "bounds": {"gap": found.gap}}
    lines = [data.summary, f"Class: {inputs.describe(settings)}", repr(found)]
    return Outcome(
        lines, record | _record(found) | data.record, lambda: jaxrc.plots.certificate(found)
    )


def _record(found: jaxrc.Certificate) -> dict[str, Any]:
    return {"gap": found.gap, "vacuous": found.vacuous} | dataclasses.asdict(found)


def _models(found: jaxrc.ModelBounds, data: inputs.Loaded) -> Outcome:
    best, count = found.best, len(found.risk_bounds)
    models = [
        {
            "model": data.name(j),
            "empirical_risk": found.empirical_risks[j],
            "risk_bound": found.risk_bounds[j],
        }
        | {name: values[j] for name, values in found.bounds.items()}
        for j in range(count)
    ]
    record = {
        "risk_bound": found.risk_bound,
        "method": found.method,
        "bounds": {name: values[best] for name, values in found.bounds.items()},
        "best": data.name(best),
        "empirical_risk": found.empirical_risks[best],
        "delta": found.delta,
        "method_delta": found.method_delta,
        "vacuous": found.vacuous,
        "models": models,
        "rademacher": _record(found.rademacher),
    }
    ranked = [
        (data.name(j), f"{found.empirical_risks[j]:.4g}", rounded_up(found.risk_bounds[j]))
        for j in found.risk_bounds.argsort(kind="stable")[:_SHOWN]
    ]
    others = [(_TITLES[name], rounded_up(values[best])) for name, values in found.bounds.items()]
    claim = f"all {count:,} of these bounds hold at once" if count > 1 else "this bound holds"
    lines = [
        data.summary,
        f"With probability at least {1 - found.delta:.12g}, {claim}, by {found.method}.",
        found.split,
        table(ranked, ("model", "mean loss", "risk at most")),
        *[f"  and {count - _SHOWN:,} more, in --json or --output"] * (count > _SHOWN),
        *["The bounds are vacuous: the range of the loss says as much."] * found.vacuous,
        "\nFor the best model, had one method been chosen beforehand and given all of δ:",
        table(others),
        "\nThe Rademacher bound, term by term:",
        repr(found.rademacher),
    ]
    return Outcome(lines, record | data.record, lambda: jaxrc.plots.certificate(found), models)
