"""Run a forward jaxpr on jets.

Derivatives come from the rules and never from JAX, so `stop_gradient` and `custom_jvp` change
nothing. An array inside the function is a NumPy array of scalar jets.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn

from jaxrc._core.jaxprs import shape_of, walk
from jaxrc._core.types import Array
from jaxrc._lipschitz.interval import ZERO, Interval, point
from jaxrc._lipschitz.rules import RULES, Jet, NoRuleError, Path, constant, truncate

MAX_ELEMENTS = 256  # of an array inside the function: each element is interpreted by itself

IDENTITIES = {"copy", "copy_p", "stop_gradient", "name"}
_MOVES = {"broadcast_in_dim", "concatenate", "stack", "reshape", "squeeze", "slice", "transpose"}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}


def _jets(values: Array | float) -> np.ndarray:
    if np.size(values) > MAX_ELEMENTS or np.iscomplexobj(values):
        raise NoRuleError(f"a complex array, or one of more than {MAX_ELEMENTS} elements")
    return np.asarray(np.frompyfunc(constant, 1, 1)(np.asarray(values, np.float64)), object)


class Interpreter:
    """Evaluates jaxprs along one path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._known: dict[Hashable, Jet] = {}
        self._differences: dict[Hashable, tuple[Jet, ...]] = {}

    def run(self, jaxpr: Jaxpr, operands: Sequence[np.ndarray | Jet]) -> list[np.ndarray]:
        """The outputs of a jaxpr, as arrays of jets."""
        given = [np.asarray(operand, object) for operand in operands]

        def equation(eqn: JaxprEqn, operands: list[np.ndarray]) -> list[np.ndarray]:
            return [np.asarray(result, object) for result in self._equation(eqn, operands)]

        return walk(jaxpr, given, equation, _jets)

    def _equation(self, eqn: JaxprEqn, operands: list[np.ndarray]) -> list[np.ndarray]:
        name, params = eqn.primitive.name, eqn.params
        if name in IDENTITIES:
            return operands
        if name == "cond":
            branches = [self.run(branch, operands[1:]) for branch in params["branches"]]
            cases = zip(*branches, strict=True)
            return [self._map("select_n", [operands[0], *case], {}) for case in cases]
        if any(shape_of(var).size > MAX_ELEMENTS for var in eqn.outvars):
            raise NoRuleError(f"an array of more than {MAX_ELEMENTS} elements")
        if name in _MOVES:
            return [_move(eqn, operands)]
        if name == "convert_element_type" and (converted := self._convert(eqn, operands[0])):
            return converted
        if name in RULES and _is_real(eqn) and len(operands) < 64:  # a ufunc takes no more
            return [self._map(name, operands, params)]
        if name.startswith("reduce_") and (rule := _REDUCTIONS.get(name.removeprefix("reduce_"))):
            axes = params["axes"]
            rows = np.moveaxis(operands[0], axes, range(len(axes)))
            rows = rows.reshape(-1, *shape_of(eqn.outvars[0]).shape)
            if len(rows) and _is_real(eqn):
                return [reduce(lambda a, b: self._map(rule, [a, b], {}), rows)]
        return _without_score(eqn, operands)

    def _map(self, name: str, operands: list[np.ndarray], params: dict[str, object]) -> np.ndarray:
        def apply(*jets: Jet) -> Jet:
            key = (name, params.get("y"), *(jet.key for jet in jets))
            if key not in self._known:
                extra = {"difference": self._differences.get(jets[0].key)} if name == "abs" else {}
                self._known[key] = jet = RULES[name](self.path, *jets, **params, **extra)
                if name == "sub" and jet is not jets[0]:
                    self._differences[jet.key] = jets
            return self._known[key]

        return np.frompyfunc(apply, len(operands), 1)(*operands)

    def _convert(self, eqn: JaxprEqn, operand: np.ndarray) -> list[np.ndarray] | None:
        old, new = shape_of(eqn.invars[0]).dtype, shape_of(eqn.outvars[0]).dtype
        if new == np.bool_:
            return [self._map("ne", [operand, _jets(0.0)], {})]
        if new in (np.float32, np.float64) or np.can_cast(old, new):
            return [operand]
        if new in (np.int32, np.int64):
            return [np.frompyfunc(lambda jet: _in_int32(truncate(self.path, jet)), 1, 1)(operand)]
        return None


def _in_int32(jet: Jet) -> Jet:
    beyond = np.where(jet.value.abs().hi < 2.0**31, 0.0, np.nan)
    return replace(jet, value=Interval(jet.value.lo + beyond, jet.value.hi + beyond))


def _is_real(eqn: JaxprEqn) -> bool:
    """Whether the equation means what it does on real numbers; integers divide and wrap."""
    dtype, name = shape_of(eqn.outvars[0]).dtype, eqn.primitive.name.removeprefix("reduce_")
    if dtype in (np.float32, np.float64):
        return True
    if dtype == np.bool_:
        return name not in ("add", "sum")
    harmless = ("add", "sum", "sub", "neg", "mul", "max", "min", "abs", "clamp", "select_n", "sign")
    return dtype in (np.int32, np.int64) and name in harmless


def _move(eqn: JaxprEqn, operands: list[np.ndarray]) -> np.ndarray:
    """Rearrange jets by letting the primitive rearrange their indices."""
    jets = np.concatenate([operand.ravel() for operand in operands])
    if len(jets) == 1:
        return np.full(shape_of(eqn.outvars[0]).shape, jets[0], object)
    starts = np.cumsum([0, *(operand.size for operand in operands)])
    indices = [at + np.arange(x.size).reshape(x.shape) for at, x in zip(starts, operands)]  # noqa: B905
    return jets[np.asarray(eqn.primitive.bind(*indices, **eqn.params))]


def _without_score(eqn: JaxprEqn, operands: list[np.ndarray]) -> list[np.ndarray]:
    """Any primitive may act on constants and exact labels, as in weights[label]: JAX runs it."""
    jets = [jet for operand in operands for jet in operand.flat]
    exact = all(jet.slope is ZERO and np.all(jet.value.lo == jet.value.hi) for jet in jets)
    numeric = all(jnp.issubdtype(shape_of(var).dtype, jnp.number) for var in eqn.outvars)
    if not exact or not numeric or eqn.effects:
        raise NoRuleError(f"the primitive '{eqn.primitive.name}'")
    columns = np.broadcast_arrays(np.zeros(1), *(jet.value.lo for jet in jets))
    cases, inverse = np.unique(np.stack(columns, 1), axis=0, return_inverse=True)
    parts = np.split(cases, np.cumsum([1, *(operand.size for operand in operands)]), axis=1)[1:-1]

    def bind(case: int) -> list[jax.Array]:
        pairs = zip(parts, eqn.invars, strict=True)
        values = [
            part[case].reshape(shape_of(var).shape).astype(shape_of(var).dtype)
            for part, var in pairs
        ]
        return jax.tree.leaves(eqn.primitive.bind(*values, **eqn.params))

    outputs = []
    for results in zip(*map(bind, range(len(cases))), strict=True):
        table = np.array(results, np.float64)[inverse.ravel()]
        output = np.empty(table.shape[1:], object)
        for index in np.ndindex(output.shape):
            output[index] = Jet(point(table[:, *index].squeeze()))
        outputs.append(output)
    return outputs
