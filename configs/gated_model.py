"""A model that a config can name as `gated_model:make`."""

import jax
import jax.numpy as jnp

import jaxrc


def apply(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    """A linear score, scaled by a gate between 0 and 1."""
    return (x @ params["score"]) * jax.nn.sigmoid(x @ params["gate"])


def make(columns: int) -> jaxrc.Parametric:
    """The class in which each of the two weight vectors has length at most 1."""

    def init(key: jax.Array) -> dict[str, jax.Array]:
        return {"score": jnp.zeros(columns), "gate": jnp.zeros(columns)}

    return jaxrc.Parametric(apply, init, jaxrc.sets.PerLeaf(jaxrc.sets.Ball(1.0)))
