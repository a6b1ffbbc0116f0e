"""The tangent class in a training step, through the loss's own forward pass. It claims nothing."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxrc._ascent import Point
from jaxrc._core.errors import InputError
from jaxrc._core.jaxprs import shape_of, walk
from jaxrc._core.numerics import norm
from jaxrc._core.recording import Recording
from jaxrc._core.tracing import require
from jaxrc._core.types import Array, PyTree
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import check_finite
from jaxrc._signs import choose_plan
from jaxrc.classes._networks.applying import checked_scores, faster, recorded
from jaxrc.classes._networks.tangent import Tangent, beside
from jaxrc.classes._networks.tangent_solver import at_least_float32, sides

_PRODUCTS = ("dot_general", "conv_general_dilated")


def forward_and_value(
    cls: Tangent, sample: Sample, kept: Array | None, draws: int, shared: bool
) -> tuple[jax.Array, tuple[PyTree, dict[int, Array], jax.Array]]:
    """The scores; what `apply` gave beside them, the leaves that it changed, and the penalty.

    Each pass over the weights counts. So there is no error bar and no rescaling, and the model runs
    as in the caller's loss: on the whole batch, in its own dtypes. `shared` says that this is the
    loss's own pass.
    """
    x, layout = jnp.asarray(sample.array), cls.layout()
    valid = require(jnp.isfinite(x).all(), "") if sample.traced else check_finite(sample.array)

    def forward(point: Point, x: jax.Array) -> PyTree:
        params = layout.scatter(point, cls.params)
        before, found = jax.tree.leaves(params), cls.apply(params, x)
        scores, rest = (found[0], found[1:]) if isinstance(found, tuple) else (found, None)
        checked_scores(scores, len(x))
        after = enumerate(jax.tree.leaves(params))
        return scores, (rest, {k: leaf for k, leaf in after if leaf is not before[k]})

    point = beside(x, layout.gather(cls.params))
    whole = recorded(forward, point, x, slopes=False, exact=False)
    if not shared:
        _check_no_running_statistics(whole)
    scores, back, others = jax.vjp(lambda at: faster(whole)(at, x), point, has_aux=True)
    outputs = scores.size // len(x)
    plan, draws = choose_plan("iid", len(x), outputs, draws, usual=1, largest_block=1)
    factors = None if kept is None else jnp.asarray(kept, np.float32)
    # With a constant key the compiler would work out the signs itself.
    signs = plan.signs(lax.optimization_barrier(sample.key), 0, draws, factors).spell()

    def supremum(own: Annotated[jax.Array, "outputs rows"]) -> jax.Array:
        (sums,) = back(own.T.reshape(scores.shape).astype(scores.dtype) + jnp.zeros_like(scores))
        total = jnp.zeros(())
        for each, w, z in zip(layout.sets, point, sums, strict=True):
            each, radius = each.centred().unit()
            radius = norm(at_least_float32(w), 2) if cls.constraint is None else radius
            z = at_least_float32(z)
            total += radius * (norm(z, 2) if each.euclidean else sides(each, z).mean())
        return total

    signs = signs.reshape(draws, outputs, len(x))
    mean = jax.vmap(supremum)(signs).mean() if draws > 1 else supremum(signs[0])
    value = jnp.asarray(mean * valid / (len(x) if factors is None else factors.sum()))
    return scores, (*others, value)


def _check_no_running_statistics(model: Recording) -> None:
    """Refuse a model that centres and scales its units by stored statistics.

    A loss that uses batch statistics cannot see the biases before them. A penalty in another mode
    can, and drives them until the units die.
    """

    def origin(eqn: JaxprEqn, given: list[str]) -> list[str]:
        name, found = eqn.primitive.name, "other"
        scaled = name == "mul" and set(given) == {"centred", "root"}
        if scaled or (name == "div" and given[0] == "centred" and given[1] in ("stored", "root")):
            raise InputError(
                "the model standardises its units by stored values, as batch normalisation does in "
                "evaluation mode, and a penalty in that mode ruins training. Take your loss's "
                "scores from training.scores_and_penalty, with the model in the loss's own mode"
            )
        if (name, *given) in (("sub", "units", "stored"), ("convert_element_type", "centred")):
            found = "centred"
        elif {"units", "centred"} & set(given) or ("rows" in given and name in _PRODUCTS):
            found = "units"
        elif "rows" in given:
            found = "rows"
        elif not name.startswith(("reduce", *_PRODUCTS)) and {"stored", "root"} & set(given):
            found = "root" if "root" in given or name in ("sqrt", "rsqrt", "pow") else "stored"
        return [found] * len(eqn.outvars)

    def stored(value: PyTree) -> str:
        return "stored" if np.prod(np.shape(value)) > 1 else "other"

    jaxpr = model.code.jaxpr
    walk(jaxpr, [*(stored(shape_of(var)) for var in jaxpr.invars[:-1]), "rows"], origin, stored)
