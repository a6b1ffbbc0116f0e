"""Monte Carlo estimates of Rademacher complexity in JAX.

Names load on first use, so that `jaxrc --help` does not wait for JAX.
"""


class _EveryModule:
    def __contains__(self, name: str) -> bool:
        return True


__version__ = "0.1.0"
__lazy_modules__ = _EveryModule()

from jaxrc import bounds, fitted, losses, plots, sets, training
from jaxrc._ascent import Ascent, support_steps
from jaxrc._certify.certificate import Certificate
from jaxrc._certify.margin import certify_margin
from jaxrc._certify.margin_result import MarginCertificate
from jaxrc._certify.models import ModelBounds, certify_models
from jaxrc._certify.uniform import certify
from jaxrc._core.errors import InputError, Interrupted
from jaxrc._core.results import Estimate
from jaxrc._data.stream import Stream
from jaxrc._driver.run import run
from jaxrc._engine.estimate import estimate, suprema
from jaxrc._haircut import Haircut, haircut
from jaxrc._lipschitz import lipschitz
from jaxrc._studies.bracket import Bracket, bracket
from jaxrc._studies.critical import critical_radius
from jaxrc._studies.population import (
    ExpectedGap,
    PopulationEstimate,
    population,
    subsample,
    symmetrization,
)
from jaxrc._studies.quantile import Quantile, quantile
from jaxrc._studies.sweep import Sweep, sweep
from jaxrc.classes._exact.finite import Finite
from jaxrc.classes._exact.kernel import Kernel
from jaxrc.classes._exact.linear import Linear
from jaxrc.classes._exact.stumps import Stumps
from jaxrc.classes._networks.mlp import MLP
from jaxrc.classes._networks.parametric import Parametric
from jaxrc.classes._networks.tangent import Tangent
from jaxrc.classes._search.learner import Learner
from jaxrc.classes._transforms.add import add
from jaxrc.classes._transforms.localize import localize
from jaxrc.classes._transforms.loss import compose, contract
from jaxrc.classes._transforms.symmetrize import symmetrize
from jaxrc.classes._transforms.union import union
from jaxrc.losses import Loss

__all__ = [
    "MLP",
    "Ascent",
    "Bracket",
    "Certificate",
    "Estimate",
    "ExpectedGap",
    "Finite",
    "Haircut",
    "InputError",
    "Interrupted",
    "Kernel",
    "Learner",
    "Linear",
    "Loss",
    "MarginCertificate",
    "ModelBounds",
    "Parametric",
    "PopulationEstimate",
    "Quantile",
    "Stream",
    "Stumps",
    "Sweep",
    "Tangent",
    "add",
    "bounds",
    "bracket",
    "certify",
    "certify_margin",
    "certify_models",
    "compose",
    "contract",
    "critical_radius",
    "estimate",
    "fitted",
    "haircut",
    "lipschitz",
    "localize",
    "losses",
    "plots",
    "population",
    "quantile",
    "run",
    "sets",
    "subsample",
    "support_steps",
    "suprema",
    "sweep",
    "symmetrization",
    "symmetrize",
    "training",
    "union",
]
