"""The table and the class that the settings name."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

import jaxrc
from jaxrc._core.errors import InputError
from jaxrc.classes.base import FunctionClass, check_class
from jaxrc.cli.schema import CLASSES, DEFAULT_CLASS, Family, Functions, Input
from jaxrc.cli.settings import Settings
from jaxrc.losses import Loss
from jaxrc.tables import TableOptions
from jaxrc.tables._raw import LabelUse
from jaxrc.tables.read import read_table, stream_table, table_format

FILLS = ("zero", "mean")
_STREAM_BYTES = 2**28
_FAMILIES = CLASSES | {"model": Family("", "model steps restarts")}


class Loaded(NamedTuple):
    """A table as it was read."""

    x: "np.ndarray | jaxrc.Stream"
    y: np.ndarray | None
    names: tuple[str, ...] | None
    summary: str
    chunks: Callable[[], Iterator[np.ndarray]] | None = None  # those of a stream

    @property
    def record(self) -> dict[str, Any]:
        """What every command reports about it."""
        rows, columns = self.x.shape
        return {"rows": rows, "columns": columns, "column_names": self.names, "read": self.summary}

    def name(self, column: int) -> str:
        """A column's name, or its number."""
        return (self.names[column] if self.names else "") or f"column {column + 1}"


def read(settings: Settings, streams: bool = False, keeps: Collection[str] = ()) -> Loaded:
    """The command's table. If it `streams`, a large Parquet file stays on disk.

    Under the --missing policies in `keeps`, missing cells stay NaN.
    """
    path, options = settings[Input].file, settings[TableOptions]
    if options.missing in keeps:
        options = msgspec.structs.replace(options, missing="keep")
    if path is None:
        raise InputError("name a table: give FILE, or the key `file` in a config")
    large = os.path.isfile(path) and os.path.getsize(path) > _STREAM_BYTES
    if streams and large and table_format(path, options) == "parquet":
        found = stream_table(path, options, 2**22, _label_use(settings))
        x = jaxrc.Stream(found.chunks, found.shape[0])
        return Loaded(x, found.labels, found.names, found.summary, found.chunks)
    table = read_table(path, options, _label_use(settings))
    return Loaded(table.values, table.labels, table.names, table.summary)


def read_evidence(settings: Settings, worst: float | None) -> Loaded:
    """The table for a certificate, in which no filled cell may help.

    In a table of losses a missing one counts as the `worst`, which is safe whatever it was.
    """
    data = read(settings, streams=worst is not None, keeps=FILLS)
    if (policy := settings[TableOptions].missing) not in FILLS:
        return data
    x = data.x
    if worst is None:
        if np.isnan(np.asarray(x)).any():
            raise InputError(
                f"a certificate cannot rest on cells that --missing {policy} made up: pass "
                "--missing drop-rows or --missing drop-columns"
            )
        return data

    def filled() -> Iterator[np.ndarray]:
        chunks = data.chunks() if data.chunks else [np.asarray(x)]
        return (np.where(np.isnan(chunk), np.float64(worst), chunk) for chunk in chunks)

    note = f" A missing loss counts as the worst, {worst:g}, whatever --missing says."
    x = jaxrc.Stream(filled, x.shape[0]) if data.chunks else next(filled())
    return data._replace(x=x, summary=data.summary + note)


def _label_use(settings: Settings) -> LabelUse:
    """What the loss takes y for."""
    loss = make_loss(settings) if Functions in settings.groups else None
    if loss is None or all(step.label == "unused" for step in loss.steps):
        return "any"
    if loss.is_vector:  # a model of one's own has fixed outputs, which the labels number
        return "classes" if settings[Functions].model is None else "indices"
    return "signs" if loss.takes_margin else "numbers"


def family(chosen: Functions) -> Family:
    """Which kind of class the settings name. Refuses settings that it would ignore."""
    name = _name(chosen)
    for key in _given(chosen):
        owners = [owner for owner, each in _FAMILIES.items() if key in each.flags.split()]
        if owners and name not in owners:
            raise InputError(
                f"--{key} does not apply to the {name} class; it is for {' or '.join(owners)}"
            )
    return _FAMILIES[name]


def make_loss(settings: Settings) -> Loss | None:
    """The chain of losses, or None."""
    chain = None
    for text in settings[Functions].loss or ():
        name, _, numbers = text.strip().partition("=")
        if ":" in name:
            loss = Loss(_resolve(name, settings))
        else:
            names = sorted(set(jaxrc.losses.__all__) - {"Loss", "as_loss"})
            if name not in names:
                raise InputError(f"unknown loss {name!r}; choose from {', '.join(names)}")
            make = getattr(jaxrc.losses, name)
            try:
                loss = make(*map(float, numbers.split(":") if numbers else ()))
            except (TypeError, ValueError) as error:
                wanted = ":".join(inspect.signature(make).parameters) or "no numbers"
                raise InputError(f"the loss {name} takes {wanted}, got {text!r}: {error}") from None
        chain = loss if chain is None else chain.then(loss)
    return chain


def make_scores(settings: Settings, data: Loaded) -> FunctionClass:
    """The class, before any loss."""
    chosen, loss = settings[Functions], make_loss(settings)
    make, flags, _ = family(chosen)
    given = {key: value for key, value in _given(chosen).items() if key in flags.split()}
    if loss is not None and data.y is None:
        try:
            loss.check_labels(None)
        except InputError:
            raise InputError(f"the loss {loss.name} needs labels: give --label COLUMN") from None
    if loss and loss.is_vector and data.y is not None and "outputs" in flags.split():
        given.setdefault("outputs", max(2, int(data.y.max()) + 1))
    search = {key: given.pop(key) for key in ("steps", "restarts") if key in given}
    if make == CLASSES["learner"].make:
        given["estimator"] = _estimator(given.pop("learner", None), settings)
    if chosen.model is None:
        cls = pkgutil.resolve_name(make)(**given)
    else:
        model = _resolve(chosen.model, settings)
        cls = model(*[data.x.shape[1]][: len(inspect.signature(model).parameters)])
        check_class(cls)
    cls = cls.with_ascent(jaxrc.Ascent(chosen.steps, chosen.restarts)) if search else cls
    return cls if chosen.level is None else jaxrc.localize(cls, chosen.level)


def make_class(
    settings: Settings, data: Loaded, transform: Callable[..., FunctionClass] = jaxrc.contract
) -> FunctionClass:
    """The class with its loss, applied by `transform` or by contraction, and symmetrised.

    It is the loss class itself where contraction is of no use: on two values, or for the 0-1 loss.
    """
    cls = make_scores(settings, data)
    if (loss := make_loss(settings)) is not None:
        cls = (jaxrc.compose if cls.two_values or loss.jumps else transform)(loss, cls)
    return jaxrc.symmetrize(cls) if settings[Functions].symmetrize else cls


def describe(settings: Settings) -> str:
    """The class, in the words of its settings."""
    chosen = settings[Functions]
    words = [f"{key} {value}" for key, value in _given(chosen).items()]
    return ", ".join([_name(chosen), *words, *["symmetrised"] * chosen.symmetrize])


def _name(chosen: Functions) -> str:
    implied = (name for name in ("model", "learner") if getattr(chosen, name) is not None)
    return chosen.cls or next(implied, DEFAULT_CLASS)


def _given(chosen: Functions) -> dict[str, object]:
    """The class's own settings. A list of one stands for its item."""
    return {
        key: value[0] if isinstance(value, list) and len(value) == 1 else value
        for key, value in msgspec.structs.asdict(chosen).items()
        if value is not None and key not in ("cls", "symmetrize")
    }


def linear(
    norm: float | str | None = None, box: tuple[float, float] | None = None, **given: Any
) -> FunctionClass:
    """`Linear`, with the sets of weights that --box and --norm simplex name."""
    if box is not None and norm is not None:
        raise InputError("--box and --norm each name the weights: give one of them")
    if norm == "simplex":
        return jaxrc.Linear(weights=jaxrc.sets.Simplex(given.pop("radius", 1.0)), **given)
    try:
        order = None if norm is None else float(norm)
    except ValueError:
        raise InputError(f"--norm is a number from 1 to inf, or simplex; got {norm!r}") from None
    return jaxrc.Linear(norm=order, weights=box and jaxrc.sets.Box(*box), **given)


def _estimator(name: object, settings: Settings) -> object:
    if not isinstance(name, str):
        raise InputError("name the estimator: give --learner module:function")
    make = _resolve(name, settings)
    try:
        return make()
    except TypeError as error:
        raise InputError(
            f"--learner calls {name!r} without arguments, which failed: {error}"
        ) from None


def _resolve(name: str, settings: Settings) -> Callable[..., Any]:
    """A user's function, from beside the config, the working directory or an installed package."""
    sys.path += [path for path in settings.module_folders if path not in sys.path]
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot load {name!r}: {error}") from None
    if not callable(found):
        raise InputError(f"{name!r} is not a function")
    return found
