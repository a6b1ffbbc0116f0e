"""How far a search can be trusted: a longer one on a few of the same signs, put into words."""

import dataclasses
from typing import TypeGuard

import jax
import numpy as np

from jaxrc._ascent.search import MAX_RESTARTS, MAX_STEPS
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Scalar
from jaxrc.classes._search.solver import STRETCH, AscentSolver
from jaxrc.classes.base import Solver

LEAST_DRAWS = 8
IN_WORDS = ("longer_search_gain", "stuck", "non_finite")
"""The details that the notes spell out."""


def checking(solver: Solver, draws: int, ordered: bool) -> Solver:
    """`solver` with each search in it set to run again, for longer, on a few of so many draws.

    Draws that are `ordered` start with signs that are nearly all alike, so those are passed over.
    """
    if draws < LEAST_DRAWS or not _searches_in(solver):
        return solver
    count = min(max(draws // 32, 1), 8)
    first = draws // 3 // 8 * 8 if ordered else 0
    checked = np.array([first, first + count], np.int32)

    def check(node: object) -> object:
        return dataclasses.replace(node, checked=checked) if _searches(node) else node

    return jax.tree.map(check, solver, is_leaf=_searches)


def review(
    solver: Solver, details: dict[str, Scalar], draws: int
) -> tuple[dict[str, Scalar], tuple[str, ...]]:
    """The details to report, from their means over so many draws; and what they say."""
    if not (found := _searches_in(solver)):
        return details, ()
    figures = dict(details)
    usual, longer, checked = (figures.pop(name, 0.0) for name in ("usual", "longer", "checked"))
    if is_traced(figures):
        return figures, ()
    notes = []
    if stuck := figures.get("stuck"):
        notes.append(
            f"The search was stuck in {_percent(stuck)} of the draws: parameters that change the "
            "scores had no gradient, so the value may be far too low and more steps will not help. "
            "Give the model a smooth stand-in for any sign, rounding or comparison inside it"
        )
    elif not checked:
        notes.append(f"With {LEAST_DRAWS} draws or more, a longer search would check this one")
    if checked and (usual > 0 or longer <= usual):
        gain = figures["longer_search_gain"] = (longer - usual) / usual if longer > usual else 0.0
        where = (
            f"On {max(1, round(float(checked) * draws))} of the same draws, a longer search found"
        )
        if gain >= 0.005:
            steps = min(STRETCH * max(each.search.steps for each in found), MAX_STEPS)
            starts = min(2 * max(each.search.restarts for each in found), MAX_RESTARTS)
            notes.append(
                f"{where} about {_percent(gain)} more. To get that, pass ascent=jaxrc.Ascent("
                f"steps={steps}, restarts={starts}), or --steps {steps} --restarts {starts}"
            )
        elif not stuck:
            notes.append(f"{where} less than 0.5% more")
    if failed := figures.get("non_finite"):
        notes.append(
            f"The search met NaN or infinity in {_percent(failed)} of the draws: check that the "
            "model is defined on the whole set"
        )
    return figures, tuple(notes)


def _searches_in(solver: Solver) -> list[AscentSolver]:
    return [node for node in jax.tree.leaves(solver, _searches) if _searches(node)]


def _searches(node: object) -> TypeGuard[AscentSolver]:
    return type(node) is AscentSolver  # for each node of each call, where `isinstance` is slow


def _percent(share: Scalar) -> str:
    return f"{share:.0%}" if share >= 0.02 else f"{share:.1%}"
