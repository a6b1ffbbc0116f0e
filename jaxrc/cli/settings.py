"""Flags and a TOML config, merged and checked against the schema."""

import argparse
import contextlib
import dataclasses
import difflib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect as types

from jaxrc._core.errors import InputError
from jaxrc.cli.schema import COMMANDS, PATHS
from jaxrc.tables._words import whole


@dataclasses.dataclass(frozen=True)
class Settings:
    """One command's settings, by group."""

    command: str
    groups: dict[type, Any]
    config: Path | None

    def __getitem__[G: msgspec.Struct](self, group: type[G]) -> G:
        return self.groups[group]

    @property
    def module_folders(self) -> list[str]:
        """Where a user's module may lie, after the installed packages."""
        return [*([str(self.config.absolute().parent)] if self.config else []), str(Path.cwd())]

    def flat(self) -> dict[str, Any]:
        """Every setting that has a value, under its config key."""
        parts = map(msgspec.to_builtins, self.groups.values())
        return {key: value for part in parts for key, value in part.items() if value is not None}


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    """One flag for each setting. Values stay text until the schema converts them."""
    # Before Python 3.14, argparse takes -1e-3 for a flag.
    parser._negative_number_matcher = re.compile(r"-(\.?\d|inf)", re.I)
    parser.add_argument("--config", metavar="FILE", help="A TOML file. Flags override it.")
    for group in COMMANDS[command][1]:
        section = parser.add_argument_group((group.__doc__ or "").split(".")[0].lower())
        for key, kind, description in _fields(group):
            options: dict[str, Any] = {"default": argparse.SUPPRESS, "help": description}
            if key == "file":
                section.add_argument(key, nargs="?", **options)
                continue
            if isinstance(kind, types.BoolType):
                options["action"] = argparse.BooleanOptionalAction
            elif isinstance(kind, types.LiteralType):
                options["choices"] = kind.values
            elif isinstance(kind, types.TupleType):
                options |= {"nargs": 2, "metavar": ("A", "B") if key == "compare" else ("LO", "HI")}
            elif isinstance(kind, types.ListType):
                if isinstance(kind.item_type, types.StructType):
                    continue
                options["type"] = lambda text: text.split(",")
            section.add_argument("--" + key.replace("_", "-"), **options)


def gather(command: str, flags: dict[str, Any], config: str | Path | None) -> Settings:
    """The settings from `flags`, then from the file `config`, then the defaults."""
    stored = {} if config is None else _read(Path(config))
    groups = COMMANDS[command][1]
    known = [key for group in groups for key, _, _ in _fields(group)]
    for key in stored.keys() - known:
        hint = "".join(
            f"; did you mean {near!r}?" for near in difflib.get_close_matches(key, known, 1)
        )
        raise InputError(f"{config}: unknown key {key!r} for jaxrc {command}{hint}")
    found: dict[type, Any] = {}
    for group in groups:
        own = {}
        for key, kind, _ in _fields(group):
            if key in flags or key in stored:
                value = flags[key] if key in flags else stored[key]
                listed = isinstance(kind, types.ListType) and not isinstance(value, list)
                own[key] = _typed(key, [value] if listed else value, kind)
        try:
            found[group] = msgspec.convert(own, group, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"bad setting: {str(error).replace('`$.', '`')}") from None
    return Settings(command, found, None if config is None else Path(config))


def _typed(key: str, value: object, kind: types.Type) -> object:
    """The value with its numbers read as people type them. The schema refuses what is left."""
    if isinstance(value, list) and isinstance(kind, types.ListType | types.TupleType):
        each = kind.item_type if isinstance(kind, types.ListType) else kind.item_types[0]
        return [_typed(key, item, each) for item in value]
    if not isinstance(value, str):
        return value
    if "\0" in value:
        raise InputError(f"bad setting: `{key}` holds a null character")
    with contextlib.suppress(ValueError):
        if isinstance(kind, types.IntType):
            return whole(value)
        if isinstance(kind, types.FloatType):
            return float(value.replace("−", "-"))
    return value


def _read(path: Path) -> dict[str, Any]:
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    for key in PATHS:
        if isinstance(stored.get(key), str) and stored[key] != "-":
            stored[key] = str(path.parent / Path(stored[key]).expanduser())
    return stored


def _fields(group: type) -> Iterator[tuple[str, types.Type, str]]:
    """Each field's key, its type apart from None, and its description."""
    struct: Any = types.type_info(group)
    for field in struct.fields:
        kind = field.type.type
        if isinstance(kind, types.UnionType) and len(kind.types) == 2:
            kind = kind.types[0]
        yield field.encode_name, kind, field.type.extra_json_schema["description"]
