"""Constraints on a pytree of parameters.

A constraint is a set, which holds all the leaves below it as one vector; `PerLeaf`; `Frozen`; or a
tree of these that is a prefix of the parameters.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.types import PyTree
from jaxrc.sets._base import Set

_REMEDY = "give it a set from jaxrc.sets, or Frozen(): an unbounded class has no finite complexity"


@pytree
class Frozen:
    """Holds leaves at the values they have. Leaves that are not float arrays are always frozen."""


@pytree
class PerLeaf:
    """A set of its own for each leaf.

    Args:
        each: One set, of which every leaf gets a copy. Or a function `(path, leaf)` that gives a
            set or `Frozen()`, where `path` reads like "layers/0/weight".
    """

    each: Set | None
    choose: Callable[[str, Any], Any] | None = static()

    def __init__(self, each: Set | Callable[[str, Any], Any]) -> None:
        if isinstance(each, Set):
            settle(self, each=each, choose=None)
        elif callable(each) and not isinstance(each, type):
            settle(self, each=None, choose=each)
        else:
            raise InputError(f"PerLeaf takes a set, or a function of (path, leaf); got {each!r}")


@pytree
class Layout:
    """A constraint matched with parameters: `sets[k]` holds the leaves numbered `groups[k]`.

    A *point* is a tuple with one array for each set.
    """

    sets: tuple[Set, ...]
    groups: tuple[tuple[int, ...], ...] = static()

    @classmethod
    def of(cls, constraint: Any, params: Any) -> "Layout":
        """Match them, refusing a float leaf that is left unbounded."""
        prefix: Any
        rules, prefix = jax.tree.flatten(constraint, _is_rule)
        try:
            subtrees = prefix.flatten_up_to(params)
        except (TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"the constraint is not shaped like the parameters: {cause}") from None
        leaves = iter(enumerate(jax.tree.leaves_with_path(params)))
        found = []
        for rule, subtree in zip(rules, subtrees, strict=True):
            below = itertools.islice(leaves, len(jax.tree.leaves(subtree)))
            free = [(index, _name(path), leaf) for index, (path, leaf) in below if _is_free(leaf)]
            found += list(_groups(rule, free))
        return cls(tuple(each for each, _ in found), tuple(group for _, group in found))

    def gather(self, params: Any) -> tuple[jax.Array, ...]:
        """The point that holds the free leaves of `params`."""
        leaves = jax.tree.leaves(params)
        return tuple(
            jnp.concatenate([jnp.ravel(leaves[index]) for index in group])
            if len(group) > 1
            else jnp.asarray(leaves[group[0]])
            for group in self.groups
        )

    def scatter(self, point: Sequence[jax.Array], params: Any) -> Any:
        """`params` with its free leaves taken from `point`."""
        leaves, tree = jax.tree.flatten(params)
        for group, array in zip(self.groups, point, strict=True):
            ends = np.cumsum([leaves[index].size for index in group])
            for index, piece in zip(group, jnp.split(array.ravel(), ends[:-1]), strict=True):
                leaves[index] = piece.reshape(leaves[index].shape)
        return jax.tree.unflatten(tree, leaves)


def project(constraint: Any, params: Any) -> Any:
    """The parameters nearest to `params` that meet `constraint`. Frozen leaves pass unchanged."""
    layout = Layout.of(constraint, params)
    pairs = zip(layout.sets, layout.gather(params), strict=True)
    return layout.scatter([each.project(array) for each, array in pairs], params)


def with_radius(constraint: PyTree, radius: float) -> PyTree:
    """`constraint` with this radius for every one of its sets."""

    def change(rule: Any) -> Any:
        if not isinstance(rule, PerLeaf):
            return rule.with_radius(radius) if isinstance(rule, Set) else rule
        choose = rule.choose
        return PerLeaf((lambda *leaf: change(choose(*leaf))) if choose else change(rule.each))

    return jax.tree.map(change, constraint, is_leaf=_is_rule)


def _is_rule(node: Any) -> bool:
    return node is None or isinstance(node, Set | PerLeaf | Frozen)


def _is_free(leaf: Any) -> bool:
    array = isinstance(leaf, jax.Array | np.ndarray | np.generic)
    return array and jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.size > 0


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _groups(rule: Any, free: list[tuple[int, str, Any]]) -> Iterator[tuple[Set, tuple[int, ...]]]:
    """The sets that `rule` puts on the leaves `free`, each given as (number, path, leaf)."""
    if isinstance(rule, Frozen) or not free:
        return
    if isinstance(rule, PerLeaf):
        for leaf in free:
            yield from _groups(rule.choose(*leaf[1:]) if rule.choose else rule.each, [leaf])
        return
    if not isinstance(rule, Set):
        what = f"the parameter {free[0][1]!r}" if free[0][1] else "the parameter"
        raise InputError(f"{what} has {rule!r:.60} for its constraint; {_REMEDY}")
    shapes = [np.shape(leaf) for _, _, leaf in free]
    if len(free) > 1 and rule.needs_axes:
        name = type(rule).__name__
        raise InputError(f"a {name} holds one array, not {len(free)}: use PerLeaf({name}(...))")
    rule.check_shape(shapes[0] if len(free) == 1 else (sum(map(math.prod, shapes)),))
    yield rule, tuple(index for index, _, _ in free)
