"""Constraints on a pytree of parameters.

A constraint is a set, which holds all the leaves below it as one vector; `PerLeaf`; `Frozen`;
`Around`; or a tree of these that is a prefix of the parameters.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array, PyTree
from jaxrc.sets._base import Set

_REMEDY = "give it a set from jaxrc.sets, or Frozen(): an unbounded class has no finite complexity"


@pytree
class Frozen:
    """Holds leaves at the values they have. Integer arrays and a layer's settings need none.

    Example:
        >>> params = {"a": jnp.array([3.0, 4.0]), "b": jnp.array([0.0, 5.0])}
        >>> constraint = {"a": jaxrc.sets.Ball(2.5), "b": jaxrc.sets.Frozen()}
        >>> print(jaxrc.sets.project(constraint, params)["b"])
        [0. 5.]
    """


@pytree
class PerLeaf:
    """A set of its own for each leaf.

    Args:
        each: One set, of which every leaf gets a copy. Or a function `(path, leaf)` that gives a
            set or `Frozen()`, where `path` reads like "layers/0/weight".

    Example:
        >>> params = {"a": jnp.array([3.0, 4.0]), "b": jnp.array([0.0, 5.0])}
        >>> inside = jaxrc.sets.project(jaxrc.sets.PerLeaf(jaxrc.sets.Ball(2.5)), params)
        >>> print(inside["a"], inside["b"])
        [1.5 2. ] [0.  2.5]
    """

    each: Set | None
    choose: Callable[[str, Array], PyTree] | None = static()

    def __init__(self, each: Set | Callable[[str, Array], PyTree]) -> None:
        if isinstance(each, Set):
            settle(self, each=each, choose=None)
        elif callable(each) and not isinstance(each, type):
            settle(self, each=None, choose=each)
        else:
            raise InputError(f"PerLeaf takes a set, or a function of (path, leaf); got {each!r}")


@pytree
class Around:
    """The parameters whose difference from `centre` meets `constraint`.

    Leaves that `constraint` freezes stay at the centre. It constrains a model's parameters, and is
    not a set of weights for `Linear`: a centre that was fitted on the sample must not reach a
    certificate.

    Args:
        centre: Shaped like the parameters, such as a trained model. Its arrays are copied, and
            kept by their paths.
        constraint: Any constraint, for the difference.

    Example:
        >>> near = jaxrc.sets.Around(jnp.array([10.0, 10.0]), jaxrc.sets.Ball(2.5))
        >>> print(jaxrc.sets.project(near, jnp.array([13.0, 14.0])))
        [11.5 12. ]
    """

    centre: dict[str, Array]
    constraint: PyTree

    def __init__(self, centre: PyTree, constraint: PyTree) -> None:
        arrays = {
            leaf.path: leaf.value if isinstance(leaf.value, jax.Array) else np.array(leaf.value)
            for leaf in _leaves(centre)
            if _is_array(leaf.value) or isinstance(leaf.value, float)
        }
        for path, array in arrays.items():
            if _is_free(array) and not is_traced(array) and not np.isfinite(array).all():
                raise InputError(f"the centre holds NaN or infinity in {_called(path)}")
        settle(self, centre=arrays, constraint=constraint)


@pytree
class Layout:
    """A constraint matched with parameters: `sets[k]` holds the leaves numbered `groups[k]`.

    A *point* is a tuple with one array for each set. It is measured from `origins`, which holds
    the centre of each leaf that has one, by the leaf's number.

    Example:
        >>> params = {"a": jnp.zeros(2), "b": jnp.zeros(2)}
        >>> jaxrc.sets.Layout.of(jaxrc.sets.Ball(1.0), params).groups  # one ball holds both leaves
        ((0, 1),)
    """

    sets: tuple[Set, ...]
    origins: dict[int, Array]
    groups: tuple[tuple[int, ...], ...] = static()

    @classmethod
    def of(cls, constraint: PyTree, params: PyTree, strict: bool = True) -> "Layout":
        """Match them, refusing an unbounded float array; and if `strict`, a set that cannot act."""
        origins: dict[int, Array] = {}
        leaves = [leaf._replace(plain=leaf.plain and strict) for leaf in _leaves(params)]
        found = list(_match(constraint, params, leaves, origins))
        return cls(tuple(each for each, _ in found), origins, tuple(group for _, group in found))

    @property
    def of_changes(self) -> "Layout":
        """The layout for gradients and updates, which no centre shifts."""
        return dataclasses.replace(self, origins={})

    def names(self, params: PyTree) -> tuple[tuple[tuple[int, str], ...], ...]:
        """For each array of a point, its leaves' paths, each after the place where that starts."""
        leaves, found = _leaves(params), []
        for group in self.groups:
            starts = itertools.accumulate((leaves[index].value.size for index in group), initial=0)
            found.append(tuple(zip(starts, (leaves[index].path for index in group), strict=False)))
        return tuple(found)

    def frozen(self, params: PyTree) -> list[str]:
        """The paths of the parameters with no set and no centre, but for counters and keys."""
        covered = set(itertools.chain(self.origins, *self.groups))
        return [
            path
            for number, path, value, _, setting in _leaves(params)
            if number not in covered
            and (
                _is_free(value)
                or (_is_array(value) and value.size > 1)
                or (type(value) is float and not setting)
            )
        ]

    def gather(self, params: PyTree) -> tuple[jax.Array, ...]:
        """The point that holds the free leaves of `params`."""
        leaves = jax.tree.leaves(params)

        def part(index: int) -> jax.Array:
            leaf = jnp.asarray(leaves[index])
            return leaf - self.origins[index].astype(leaf.dtype) if index in self.origins else leaf

        return tuple(
            jnp.concatenate([part(index).ravel() for index in group])
            if len(group) > 1
            else part(group[0])
            for group in self.groups
        )

    def scatter(self, point: Sequence[jax.Array], params: PyTree) -> PyTree:
        """`params` with its free leaves taken from `point`, and frozen ones from any centre."""
        leaves, tree = jax.tree.flatten(params)
        for index, origin in self.origins.items():
            leaves[index] = origin
        for group, array in zip(self.groups, point, strict=True):
            ends = np.cumsum([leaves[index].size for index in group])
            for index, piece in zip(group, jnp.split(array.ravel(), ends[:-1]), strict=True):
                piece = piece.reshape(leaves[index].shape)
                moved = index in self.origins
                leaves[index] = piece + leaves[index].astype(piece.dtype) if moved else piece
        return jax.tree.unflatten(tree, leaves)


def project(constraint: PyTree, params: PyTree) -> PyTree:
    """The parameters nearest to `params` that meet `constraint`.

    Frozen leaves pass unchanged, or under `Around` go to the centre.

    Example:
        >>> print(jaxrc.sets.project(jaxrc.sets.Ball(2.5), {"w": jnp.array([3.0, 4.0])})["w"])
        [1.5 2. ]
    """
    layout = Layout.of(constraint, params)
    pairs = zip(layout.sets, layout.gather(params), strict=True)
    return layout.scatter([each.project(array) for each, array in pairs], params)


def with_radius(constraint: PyTree, radius: float) -> PyTree:
    """`constraint` with this radius for every one of its sets."""

    def change(rule: PyTree) -> PyTree:
        if isinstance(rule, Around):
            return dataclasses.replace(rule, constraint=with_radius(rule.constraint, radius))
        if not isinstance(rule, PerLeaf):
            return rule.with_radius(radius) if isinstance(rule, Set) else rule
        if choose := rule.choose:
            return PerLeaf(lambda path, leaf: change(choose(path, leaf)))
        return PerLeaf(change(rule.each))

    return jax.tree.map(change, constraint, is_leaf=_is_rule)


class _Leaf(NamedTuple):
    """A `plain` leaf is a number but no float array. A `setting` lies inside a callable layer."""

    number: int
    path: str
    value: PyTree
    plain: bool
    setting: bool


def _leaves(tree: PyTree) -> list[_Leaf]:
    layers = jax.tree.leaves(tree, callable)
    inside = [callable(layer) for layer in layers for _ in jax.tree.leaves(layer)]
    found = []
    for number, (path, value) in enumerate(jax.tree.leaves_with_path(tree)):
        whole = _is_array(value) and jnp.issubdtype(value.dtype, jnp.integer)
        plain = whole or type(value) in (int, float)
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        found.append(_Leaf(number, name, value, plain, inside[number]))
    return found


def _is_rule(node: object) -> bool:
    return node is None or isinstance(node, Set | PerLeaf | Frozen | Around)


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def _is_free(leaf: PyTree) -> bool:
    return _is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.size > 0


def _called(path: str) -> str:
    return f"the parameter {path!r}" if path else "the parameter"


def _match(
    constraint: PyTree, params: PyTree, leaves: list[_Leaf], origins: dict[int, Array]
) -> Iterator[tuple[Set, tuple[int, ...]]]:
    """The sets on `params`, whose `leaves` are numbered in the whole tree. Fills in `origins`."""
    prefix: PyTree
    rules, prefix = jax.tree.flatten(constraint, _is_rule)
    try:
        subtrees = prefix.flatten_up_to(params)
    except (TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"the constraint is not shaped like the parameters: {cause}") from None
    for rule, subtree in zip(rules, subtrees, strict=True):
        count = len(jax.tree.leaves(subtree))
        below, leaves = leaves[:count], leaves[count:]
        free = [leaf for leaf in below if _is_free(leaf.value)]
        _check_none_ignored(rule, [leaf for leaf in below if leaf.plain], bool(free))
        if isinstance(rule, Around):
            for number, centre in _centres(rule, subtree, below):
                shifted = number in origins and _is_free(centre)
                origins[number] = origins[number] + centre if shifted else centre
            yield from _match(rule.constraint, subtree, below, origins)
        elif isinstance(rule, PerLeaf):
            for leaf in free:
                own = rule.choose(leaf.path, leaf.value) if rule.choose else rule.each
                yield from _match(own, leaf.value, [leaf], origins)
        elif free and not isinstance(rule, Frozen):
            yield _checked(rule, free), tuple(leaf.number for leaf in free)


def _check_none_ignored(rule: object, plain: list[_Leaf], has_arrays: bool) -> None:
    """Beside float arrays, a dropout rate, a count or an array of indices stays frozen unasked."""
    choose = getattr(rule, "choose", None)
    for _, path, value, _, setting in plain if isinstance(rule, Set | PerLeaf) else ():
        array = np.asarray(value) if type(value) in (int, float) else value
        if has_arrays and (setting or type(value) not in ((int, float) if choose else (float,))):
            continue
        if not (choose and isinstance(choose(path, array), Frozen)):
            raise InputError(
                f"{_called(path)} has a set, but only a float array can range over one, and this "
                f"is {value!r:.40}: write it as jnp.asarray(..., float), or give it Frozen()"
            )


def _centres(rule: Around, params: PyTree, leaves: list[_Leaf]) -> Iterator[tuple[int, Array]]:
    """The number and the centre of each array among `leaves`, which are those of `params`."""
    own = _leaves(params)
    for path in sorted(rule.centre.keys() - {leaf.path for leaf in own}):
        raise InputError(f"the centre is not shaped like the parameters, which have no {path!r}")
    for leaf, (_, path, *_) in zip(leaves, own, strict=True):
        if not _is_array(leaf.value):
            continue
        centre = rule.centre.get(path)
        if centre is None or centre.shape != leaf.value.shape:
            has = "nothing" if centre is None else f"shape {centre.shape}"
            raise InputError(
                f"{_called(leaf.path)} has shape {leaf.value.shape}, but the centre has {has} there"
            )
        yield leaf.number, centre


def _checked(rule: object, free: list[_Leaf]) -> Set:
    """`rule` as a set that can hold the leaves `free` together."""
    if not isinstance(rule, Set):
        raise InputError(f"{_called(free[0].path)} has {rule!r:.60} for its constraint; {_REMEDY}")
    shapes = [np.shape(leaf.value) for leaf in free]
    if len(free) > 1 and rule.needs_axes:
        name = type(rule).__name__
        raise InputError(f"a {name} holds one array, not {len(free)}: use PerLeaf({name}(...))")
    rule.check_shape(shapes[0] if len(free) == 1 else (sum(map(math.prod, shapes)),))
    return rule
