"""The plain formulas of functions that JAX computes by tricks with bits and polynomials.

A proof cannot follow the tricks. It is about the function that JAX approximates, as for `exp`.
"""

import functools
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, jaxpr_as_fun

from jaxrc._core.keys import probes

_TAIL = -20.0  # below it, nine terms of Φ's asymptotic series are exact to rounding


def _ndtr(x: jax.Array) -> jax.Array:
    return lax.erfc(x * -math.sqrt(0.5)) / 2


def _log_ndtr(x: jax.Array) -> jax.Array:
    near, far = jnp.where(x < _TAIL, _TAIL, x), jnp.where(x < _TAIL, x, _TAIL)
    series = functools.reduce(lambda rest, k: 1 - k * rest / far**2, range(15, 0, -2), 1.0)
    tail = jnp.log(series / -far / math.sqrt(2 * math.pi)) - far**2 / 2
    return jnp.where(x < _TAIL, tail, jnp.log(_ndtr(near)))


_FORMULAS = {
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "hypot": lambda x, y: jnp.sqrt(x**2 + y**2),
    "squareplus": lambda x, b=4: (x + jnp.sqrt(x**2 + b)) / 2,
}


def plain(body: Jaxpr) -> Jaxpr:
    """The formula, if `body` is that of one of those functions. Otherwise `body`."""
    about = body.debug_info
    ours = about.func_name in _FORMULAS and len(body.outvars) == 1
    if ours and Path(about.func_filename or "").is_relative_to(Path(jax.__file__).parent):
        return _checked(body)
    return body


@functools.lru_cache(64)
def _checked(body: Jaxpr) -> Jaxpr:
    """A part of a derivative keeps its function's name and source, so the values must agree too."""
    formula, likes = _FORMULAS[body.debug_info.func_name], body.in_avals
    wide = any(like.dtype.itemsize == 8 for like in likes)
    with jax.core.eval_context(), jax.enable_x64(wide):
        try:
            found = jax.make_jaxpr(formula)(*likes)
        except (TypeError, ValueError):
            return body
        if found.out_avals[0].str_short() != body.out_avals[0].str_short():
            return body
        both = jax.jit(lambda *given: [jaxpr_as_fun(each)(*given) for each in (found, body)])
        for middle in (-1.5, 2.0):
            centres = zip(likes, (middle, 3.0), strict=False)
            given = [np.asarray(at + probes(*like.shape), like.dtype) for like, at in centres]
            if not np.allclose(*both(*given), rtol=1e-3):
                return body
    return found
