"""Frozen dataclasses that are also pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Declare a field that is part of the tree's structure: changing it recompiles."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass whose fields are pytree children unless declared `static`.

    JAX rebuilds trees with placeholders for leaves, so rebuilding skips `__post_init__`, which is
    therefore free to validate.
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    fixed = tuple(field.name for field in fields if field.metadata.get("static"))
    children = tuple(field.name for field in fields if field.name not in fixed)

    def flatten(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        state = vars(node)
        return [state[name] for name in children], tuple(state[name] for name in fixed)

    def unflatten(structure: tuple[Any, ...], values: Iterable[Any]) -> T:
        node = object.__new__(cls)
        vars(node).update(zip(fixed + children, (*structure, *values), strict=True))
        return node

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
    return cls


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a JAX tracer, and so has no value to check yet."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_staging() -> bool:
    """Whether JAX is recording operations, as under `jit`, even those on concrete values."""
    return is_traced(_probe())


@jax.jit
def _probe() -> bool:
    return False


def settle(node: Any, **fields: Any) -> None:
    """Store the checked form of fields on a frozen dataclass, from its `__post_init__`."""
    vars(node).update(fields)
