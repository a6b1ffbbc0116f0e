"""Frozen dataclasses that are also pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, dataclass_transform

import jax

from jaxrc._core.types import PyTree


def static(**options: Any) -> Any:
    """Declare a field that is part of the tree's structure: changing it recompiles."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(field_specifiers=(static, dataclasses.field))
def pytree[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass whose fields are pytree children unless declared `static`.

    JAX rebuilds trees with placeholders for leaves, so rebuilding skips `__post_init__`, which is
    therefore free to validate.
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    fixed = tuple(field.name for field in fields if field.metadata.get("static"))
    children = tuple(field.name for field in fields if field.name not in fixed)

    def flatten(node: T) -> tuple[list[PyTree], tuple[object, ...]]:
        state = vars(node)
        return [state[name] for name in children], tuple(state[name] for name in fixed)

    def unflatten(structure: tuple[object, ...], values: Iterable[PyTree]) -> T:
        node = object.__new__(cls)
        vars(node).update(zip(fixed + children, (*structure, *values), strict=True))
        return node

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
    return cls


def settle(node: object, **fields: object) -> None:
    """Store the checked form of fields on a frozen dataclass, from its `__post_init__`."""
    vars(node).update(fields)
