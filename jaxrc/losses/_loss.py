"""A loss: a chain of steps that can be evaluated, composed and bounded."""

import contextlib
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.checks import nonnegative, number
from jaxrc._core.errors import InputError, NoProofError
from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array, ArrayLike
from jaxrc._lipschitz.constants import Constants, checked_ranges, is_range, per_example
from jaxrc._lipschitz.pointwise import check_pointwise
from jaxrc._lipschitz.program import label_use
from jaxrc._lipschitz.table import outward
from jaxrc.losses._step import MARGIN, Step, is_wrong, valid_labels

# Each reads one of {0, 1} and {−1, 1}, and is silently wrong on the other.
_OPTAX_MARGIN_LOSSES = ("hinge_loss", "perceptron_loss", "sparsemax_loss")
_OPTAX_VECTOR_LOSSES = {
    "softmax_cross_entropy": "losses.softmax_cross_entropy()",
    "safe_softmax_cross_entropy": "losses.softmax_cross_entropy()",
    "softmax_cross_entropy_with_integer_labels": "losses.softmax_cross_entropy()",
    "multiclass_hinge_loss": "losses.hinge() @ losses.multiclass_margin()",
    "multiclass_perceptron_loss": "optax.losses.perceptron_loss @ losses.multiclass_margin()",
}


@dataclass(frozen=True)
class _OfMargin:
    """fn(margin, 1). Unlike a lambda it equals another made from the same function."""

    fn: Callable[..., Array]

    def __call__(self, margin: Array) -> Array:
        return self.fn(margin, 1.0)


@pytree
class Loss:
    """A function fn(score) or fn(score, label) of one example.

    `outer @ inner` and `inner.then(outer)` both give outer(inner(score, label), label), and either
    may be a plain function. A chain takes the margin only once: a margin loss that follows a margin
    reads its input as that margin.

    Args:
        fn: Written with JAX, for one score. It is static: a new function recompiles.
        lipschitz: A constant to use where none can be proved. It is checked against secants, and is
            never taken as a proof.

    Example:
        >>> capped = jaxrc.Loss(lambda s, y: (s - y) ** 2).then(lambda value: jnp.minimum(value, 4))
        >>> print(capped(jnp.array([1.0, 3.0]), 0.0))
        [1. 4.]
    """

    steps: tuple[Step, ...]
    name: str = static()

    def __init__(self, fn: Callable[..., Array], lipschitz: float | None = None) -> None:
        if not callable(fn):
            raise InputError(f"a loss is a function of a score, or of a score and a label: {fn!r}")
        if lipschitz is not None:
            lipschitz = float(nonnegative("lipschitz", number("lipschitz", lipschitz)))
        if isinstance(fn, Loss):
            if lipschitz is not None:
                raise InputError("declare the constant on the plain function, before composing it")
            vars(self).update(vars(fn))
            return
        name, module = getattr(fn, "__name__", "function"), getattr(fn, "__module__", None) or ""
        if module.startswith("jaxrc.losses"):
            raise InputError(f"losses.{name} makes a loss: call it, as in losses.{name}()")
        if module.startswith("optax.") and (instead := _OPTAX_VECTOR_LOSSES.get(name)):
            raise InputError(f"{name} takes a vector of scores: use {instead}")
        steps: tuple[Step, ...] = (Step(fn, label=label_use(fn), declared=lipschitz),)
        check_pointwise(fn, steps[0].label != "unused")
        if module.startswith("optax.") and name in _OPTAX_MARGIN_LOSSES:
            steps = (MARGIN, Step(_OfMargin(fn), declared=lipschitz))
        vars(self).update(steps=steps, name=name)

    def __repr__(self) -> str:
        return f"Loss({self.name})"

    @property
    def is_vector(self) -> bool:
        """Whether the score of an example is a vector, with one entry per class."""
        return self.steps[0].label == "class"

    @property
    def takes_margin(self) -> bool:
        """Whether it turns a score into a margin, which a later loss then does not do again."""
        return any(step.label in ("sign", "class") for step in self.steps)

    @property
    def jumps(self) -> bool:
        """Whether one of its steps is the 0-1 loss."""
        return any(step.fn is is_wrong for step in self.steps)

    def then(self, outer: Callable[..., Array]) -> "Loss":
        """This loss followed by `outer`."""
        outer = as_loss(outer).after(self)
        return chain(f"{outer.name} @ {self.name}", *self.steps, *outer.steps)

    def after(self, inner: "Loss") -> "Loss":
        """What this loss still has to do to the values of `inner`."""
        if self.is_vector:
            raise InputError(f"{self.name} takes a vector of scores, so it must come first")
        later = [step for step in self.steps if not (inner.takes_margin and step.label == "sign")]
        return chain(self.name, *later or [Step(jnp.positive)])

    def __matmul__(self, inner: Callable[..., Array]) -> "Loss":
        return as_loss(inner).then(self)

    def __rmatmul__(self, outer: Callable[..., Array]) -> "Loss":
        return self.then(outer)

    def check_labels(self, labels: ArrayLike | None, classes: int | None = None) -> bool | Array:
        """Refuse labels that the loss cannot use. For traced labels, return whether it can."""
        valid: bool | Array = True
        for use in {step.label for step in self.steps}:
            valid = valid & valid_labels(use, labels, classes)
        return valid

    def check_rows(self, labels: ArrayLike | None) -> None:
        """Refuse a loss that these very labels show to mix its examples."""
        if labels is not None and not is_traced(labels):
            for step in self.steps:
                if step.label != "unused" and step.is_users:
                    check_pointwise(step.fn, True, np.ravel(labels))

    def __call__(self, score: ArrayLike, label: ArrayLike | None = None) -> jax.Array:
        """The loss of each example. Scores, less a last axis of classes, broadcast with labels."""
        score = jnp.asarray(score)
        score = score.astype(jnp.result_type(score, float))
        classes = _class_count(score.shape[-1] if score.ndim else 0) if self.is_vector else None
        valid = self.check_labels(label, classes)
        if label is None or not _uses_labels(self.steps):
            return jnp.vectorize(lambda one: _apply(self.steps, one, None))(score)
        signature, core = ("(c),()->()", (classes,)) if classes else (None, ())
        label = jnp.asarray(label)
        label = label.astype(int) if label.dtype.kind in "iu" else label  # 2·y − 1 must not wrap
        shape = jnp.broadcast_shapes(label.shape, score.shape[: score.ndim - len(core)])
        score, label = jnp.broadcast_to(score, shape + core), jnp.broadcast_to(label, shape)
        value = jnp.vectorize(partial(_apply, self.steps), signature=signature)(score, label)
        return value * jnp.where(valid, 1.0, jnp.nan) if is_traced(valid) else value

    def scalar_form(self, labels: Array | None) -> tuple[Callable[..., Array], Array | None]:
        """The function and the labels that `lipschitz` examines. Binary labels may be left out."""
        if self.is_vector:
            raise InputError(f"{self.name} takes a vector of scores: use its `constants` method")
        if labels is None and {step.label for step in self.steps} - {"unused"} == {"sign"}:
            labels = np.array([-1.0, 1.0])
        self.check_labels(labels)
        return partial(_apply, self.steps), labels if _uses_labels(self.steps) else None

    def extent(self, rows: int, labels: Array | None) -> tuple[Array, Array] | None:
        """Each example's least and greatest loss over all scores, if both are proved and finite."""
        if self.steps[-1].fn is is_wrong:
            return np.zeros(rows), np.ones(rows)
        if self.steps[-1].label == "class":
            return None
        with contextlib.suppress(InputError):
            far, later = np.full(rows, np.inf), chain(self.name, *self.steps[self.is_vector :])
            found = later.constants(-far, far, labels)
            known = found.evidence == "proved" and not is_traced(found)
            if known and np.isfinite([found.lo, found.hi]).all():
                return found.lo, found.hi
        return None

    def constants(
        self,
        lo: ArrayLike,
        hi: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        classes: int | None = None,
    ) -> Constants:
        """The Lipschitz constant of each example's loss on its range of scores, and its values.

        Concrete input gives float64 NumPy arrays. Then a loss without a finite constant is refused,
        and so is a declared constant that a secant refutes. If anything is traced, nothing is
        sampled: a constant is inf where none is proved, NaN for bad input, and has no gradient.

        Args:
            lo, hi: Shape (n,). For a vector loss they bound every entry of the example's scores.
            labels: Shape (n,).
            classes: The number of scores of an example, for a vector loss. Its constants are for
                the Euclidean norm.
        """
        if self.jumps:
            raise NoProofError(
                "the 0-1 loss jumps at 0, so it has no Lipschitz constant to contract with: use "
                "losses.ramp(margin), which is never below it. For Stumps or Finite, "
                "compose(losses.zero_one(), cls) is exact"
            )
        if self.is_vector:
            classes = _class_count(classes)
        valid = self.check_labels(labels, classes)
        lo, hi, labels = checked_ranges(lo, hi, labels if _uses_labels(self.steps) else None)
        self.check_rows(labels)
        traced = is_traced(lo, hi, labels, self)
        found = None
        for run in _runs(self.steps, traced):
            start = (lo, hi) if found is None else (found.lo, found.hi)
            step = _bound(run, *start, labels if _uses_labels(run) else None, classes, traced)
            found = step if found is None else _compound(found, step)
        assert found is not None
        if not traced:
            return found
        valid = valid & is_range(lo, hi) & ~jnp.isnan(found.constants)
        valid = valid if labels is None else valid & jnp.isfinite(labels)
        return jax.tree.map(lambda part: jnp.where(valid, part, jnp.nan), found)


def chain(name: str, *steps: Step) -> Loss:
    """The loss that takes the given steps in order."""
    loss = object.__new__(Loss)
    vars(loss).update(steps=steps, name=name)
    return loss


def as_loss(fn: Callable[..., Array]) -> Loss:
    """A `Loss` as it is, and a plain function as `Loss(fn)`.

    Example:
        >>> print(jaxrc.losses.as_loss(jnp.abs)(jnp.array([-1.0, 3.0])))
        [1. 3.]
    """
    return fn if isinstance(fn, Loss) else Loss(fn)


def _class_count(classes: int | None) -> int:
    if classes is None or classes < 2:
        raise InputError(f"a multi-class loss needs scores for 2 or more classes, not {classes}")
    return classes


def _uses_labels(steps: Iterable[Step]) -> bool:
    return any(step.label != "unused" for step in steps)


def _apply(steps: Iterable[Step], score: Array, label: Array | None) -> Array:
    for step in steps:
        score = step(score, label)
    return score


def _has_closed_form(step: Step, traced: bool) -> bool:
    return step.label == "class" or (traced and step.label == "sign") or is_traced(step)


def _runs(steps: tuple[Step, ...], traced: bool) -> list[tuple[Step, ...]]:
    """Group the steps into runs as long as can be, since the chain rule loses at every cut."""

    def group(item: tuple[int, Step]) -> int:
        index, step = item
        return index if _has_closed_form(step, traced) or step.declared is not None else -1

    return [tuple(step for _, step in run) for _, run in itertools.groupby(enumerate(steps), group)]


def _bound(
    run: tuple[Step, ...],
    lo: Array,
    hi: Array,
    labels: Array | None,
    classes: int | None,
    traced: bool,
) -> Constants:
    step = run[0]
    if step.closed_form is None or not _has_closed_form(step, traced):
        return per_example(partial(_apply, run), lo, hi, labels, step.declared, traced=traced)
    if step.label == "class":
        return Constants(*step.closed_form(lo, hi, classes))
    return Constants(*step.closed_form(lo, hi, labels, *jax.lax.stop_gradient(step.parameters)))


def _compound(inner: Constants, outer: Constants) -> Constants:
    """The chain rule, with the weaker evidence."""
    a, b = inner.constants, outer.constants
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        product = a * b * (1 + 2.0**-51)
    else:  # a constant step makes the chain constant, even beside a step without a bound
        product = jnp.where(jnp.minimum(a, b) == 0, 0.0, outward(a * b, 1))
    weaker = max(
        outer, inner, key=lambda part: ("proved", "declared", "sampled").index(part.evidence)
    )
    return replace(weaker, constants=product, lo=outer.lo, hi=outer.hi)
