"""What a certificate for a fitted classifier says."""

import dataclasses

from jaxrc._certify.certificate import Certificate, assumed, percent
from jaxrc._certify.pac_bayes import PacBayesBound
from jaxrc._core.results import rounded_up

PAC_BAYES_SHARE = 0.9  # of δ, where both methods apply, since it nearly always gives the figure
_TITLES = {"pac_bayes": "PAC-Bayes", "rademacher": "Rademacher"}


@dataclasses.dataclass(frozen=True)
class MarginCertificate:
    """With probability 1 − δ, the classifier errs on at most `risk_bound` of the population.

    Attributes:
        error: The share of the sample that it gets wrong. For a model from `jaxrc.fitted`, a tie
            counts as an error.
        baseline: The share that always guessing the commonest class gets wrong.
        pac_bayes: The parts of the PAC-Bayes bound, or None for a network.
        ramp_loss, margin, certificate: The parts of the Rademacher bound. The first is the mean of
            min(1, max(0, 1 − margin_i / margin)) on the sample, the second is in the units of the
            model's own scores, and the third bounds the gap of the ramp loss.
        paid: The bits that were spent on things fitted on the sample, beside weights and margin.
        notes: Advice for this model, which is printed with the rest.

    Example:
        >>> x, y = [[-2.0], [1.5], [2.5], [-1.0]] * 250, [0, 1, 1, 0] * 250
        >>> found = jaxrc.certify_margin(jaxrc.fitted.LinearModel([1.0]), x, y)
        >>> {name: round(value, 2) for name, value in found.bounds.items()}, found.baseline
        ({'pac_bayes': 0.01, 'rademacher': 0.26}, 0.5)
    """

    error: float
    ramp_loss: float
    margin: float
    certificate: Certificate
    pac_bayes: PacBayesBound | None
    baseline: float
    paid: dict[str, float]
    notes: tuple[str, ...]

    @property
    def bounds(self) -> dict[str, float]:
        """Each method's bound. They share δ, so all hold at once."""
        found = {} if self.pac_bayes is None else {"pac_bayes": self.pac_bayes.risk_bound}
        return found | {"rademacher": min(1.0, self.ramp_loss + self.certificate.gap)}

    @property
    def method(self) -> str:
        """The method that gave `risk_bound`: "pac_bayes" or "rademacher"."""
        return min(self.bounds.items(), key=lambda item: item[1])[0]

    @property
    def risk_bound(self) -> float:
        """The bound on the 0-1 error."""
        return self.bounds[self.method]

    @property
    def terms(self) -> dict[str, float]:
        """The parts that add up to that method's bound, before it is cut off at 1."""
        if self.pac_bayes is not None and self.method == "pac_bayes":
            return self.pac_bayes.terms
        ramp = {f"ramp loss at margin {self.margin:.3g}": self.ramp_loss}
        return ramp | {name: value for name, value in self.certificate.terms.items() if value}

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no better than always guessing the commonest class."""
        return self.risk_bound >= self.baseline

    def __repr__(self) -> str:
        delta, rows = self.certificate.delta, self.certificate.rows
        guess = f"always guessing the commonest class errs on {self.baseline:.4g}"
        others = (
            f"; the {_TITLES[name]} bound is {rounded_up(value)}"
            for name, value in self.bounds.items()
            if name != self.method
        )
        paid = [f"{name} ({bits:,.0f} bits)" for name, bits in self.paid.items()]
        shares = (percent(delta * share) for share in (PAC_BAYES_SHARE, 1 - PAC_BAYES_SHARE))
        split = " is split, {} for PAC-Bayes and {} for Rademacher. It".format(*shares)
        lines = [
            *["This is vacuous: it is no better than a guess that ignores x."] * self.vacuous,
            f"On the {rows:,} examples it errs on {self.error:.4g}, and {guess}.",
            f"The figure is the {_TITLES[self.method]} bound{''.join(others)}. It adds up from",
            *(f"  {name:<29}{rounded_up(value)}" for name, value in self.terms.items()),
            f"The {percent(delta)} chance of being wrong{split * bool(self.pac_bayes)} covers",
            f"  every choice of {', '.join(['the weights', *paid])} and the margin.",
            *self.notes,
            "A hold-out is usually far tighter. On rows that the model has not seen, call",
            '  jaxrc.certify_models(predicted != y, key=0, loss_range=(0, 1), loss_type="binary")',
            *assumed(self.certificate.assumptions),
            "It says nothing about calibration, approximation error or optimisation error.",
        ]
        claim = f"the error rate is at most {rounded_up(self.risk_bound)}"
        return "\n  ".join([f"With probability at least {1 - delta:.12g}, {claim}", *lines])
