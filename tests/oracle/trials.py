"""A trial is one generated class, on several data sets and by several routes. This judges it."""

import functools
import itertools
import re
import traceback
from typing import NamedTuple

import numpy as np

import jaxrc
from tests.oracle import classes, samples
from tests.oracle.reference import DOUBLE, SINGLE
from tests.oracle.routes import ROUTES, Question, signs_of

ROOM = 128  # epsilons, for sums of up to 41 terms and a mean of those
ERRORS = 7  # standard errors, where signs are not shared: passed by chance once in 10⁷ cases
# From so many draws, a control variate moves the value on the same signs.
CONTROLLED, CONTROLLED_SEARCH = 1024, 64
OUTCOMES = ("unbiased", "upper", "lower", "heuristic", "infinite", "unchecked", "refused", "WRONG")


class Case(NamedTuple):
    route: str
    outcome: str
    remark: str
    text: str


def trial(seed, number):
    """Its cases. They depend on these two numbers alone."""
    rng = np.random.default_rng([seed, number])
    rows, columns = (int(rng.choice(each)) for each in (samples.ROWS, samples.COLUMNS))
    depth, outputs = rng.choice([0, 1, 1, 1, 1, 2, 2, 3]), int(rng.choice([1] * 7 + [2]))
    pick = classes.Picker([seed, number, 1], columns)
    recipe = classes.generate(pick, depth, outputs)
    changes = rng.permutation(pick.settings)[:5]
    pickers = [classes.Picker([seed, number, 1], columns, [each]) for each in changes] or [pick]
    others = [classes.generate(each, depth, outputs) for each in pickers]

    law = str(rng.choice(["rademacher"] * 3 + ["gaussian"]))
    few = rows * outputs <= 10 and law == "rademacher"
    signs = str(rng.choice(["iid", "hadamard", *["exhaustive"] * 3 * few]))
    slow = "search" in recipe.traits and re.search("compose|MLP|Parametric", recipe.text)
    draws = CONTROLLED if rng.random() < 0.15 and "Learner" not in recipe.text else 128
    draws //= 4 if slow else 1
    options = {"key": int(rng.integers(2)), "signs": signs, "draws": draws, "law": law}
    given = _own_signs(rng, 32, (rows, outputs), law)
    question = Question(recipe.build, options, given)

    # Compiling is the cost, so the data sets have one shape, and two dtypes at most.
    dtype = samples.DTYPES[rng.integers(len(samples.DTYPES))]
    sorts = [(np.float64, each) for each in (None, *samples.QUIRKS, "offset")]
    sorts += [(dtype, each) for each in ("ties", "offset", "units")]
    sets = [samples.generate(rng, (rows, columns), *each, recipe.labels) for each in sorts]
    names = [name for name, route in ROUTES.items() if route.needs in {None, *recipe.traits}]
    if "callback" in recipe.text:  # on a mesh, a callback in float64 hangs JAX's CPU runtime
        names = [name for name in names if "mesh" not in name]
    odds = np.array([ROUTES[name].odds for name in names])
    names = rng.choice(names, 3, replace=False, p=odds / odds.sum()).tolist()

    @functools.cache
    def reference(index, traced, masked):
        data = sets[index].narrowed() if traced else sets[index]
        kept, wide = data.kept if masked else slice(None), data.x.dtype in ("f8", "i8", "i4")
        eps = DOUBLE if wide and not traced else SINGLE
        return recipe.reference(np.float64(data.x[kept]), np.float64(data.y[kept]), eps), kept

    for name, index in itertools.product(names, range(len(sets))):
        route, data, other = ROUTES[name], sets[index], others[index % len(others)]
        text = f"{recipe.text}\non {data.text}, with {options}"
        text += f"\nafter {other.text}" * (name in ("after another", "foreign checkpoint"))
        try:
            question.other = other.build()
            found = route.ask(question, data.narrowed() if route.traced else data)
            with np.errstate(all="ignore"):
                truth = reference(index, route.traced, route.masked)
                verdict = _judged(found, route, question, *truth)
        except jaxrc.InputError as error:
            verdict = "refused", str(error)
        except Exception as error:
            verdict = "WRONG", _where(error)
        yield Case(name, *verdict, text)


def _where(error):
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "site-packages" not in frame.filename]
    return "".join(traceback.format_list(own[-2:])) + f"{error!r:.300}"


def _own_signs(rng, draws, shape, law):
    values = np.float32(rng.standard_normal((draws, *shape)))
    return np.float64(values if law == "gaussian" else np.sign(values))


def _judged(found, route, question, functions, kept):
    if not functions.outer.size:
        refused = route.traced and np.isnan(found.value)
        return ("refused", "NaN") if refused else ("WRONG", f"{found} for an empty class")
    if isinstance(found, tuple):
        return _judged_suprema(*found, question, functions)
    value, stderr = float(found.value), float(found.stderr)
    if np.isnan(value) and route.traced:
        return "refused", "NaN"
    if found.kind == "heuristic" or (found.kind, value) == ("upper", np.inf):
        return "infinite" if value == np.inf else "heuristic", ""
    (rows, outputs), options = functions.size.shape, question.options
    if found.enumerated and rows * outputs <= 14:
        signs = np.array(list(itertools.product((1.0, -1.0), repeat=rows * outputs)))
        signs = signs[: len(signs) // 2].reshape(1, -1, rows, outputs)
    elif found.kind == "upper":  # its signs may be others: one for each score under a loss
        signs = _own_signs(np.random.default_rng(0), 512, (rows, outputs), found.law)[:, None]
    else:
        shape = (question.given.shape[1], outputs, found.draws, found.blocks)
        signs = signs_of(found.signs, *shape, found.law, options["key"])[:, :, kept]
    flat = signs.reshape(-1, rows, outputs)
    ends = (functions.suprema(flat) + functions.suprema(-flat)) / 2 / rows
    blocks = ends.reshape(2, len(signs), -1).mean(2)
    least, most = blocks.mean(1)

    # Offsets cancel, so they may cost only what they cost the reference itself.
    room = ROOM * (SINGLE * abs(least) + DOUBLE * functions.size.mean())
    if found.law == "rademacher" and least > float(found.ceiling) + room:
        return "WRONG", f"the ceiling {found.ceiling} is below {least}, which these signs attain"
    if not 0 <= (ends := found.interval())[0] <= ends[1] <= found.ceiling:
        return "WRONG", f"the interval {ends} passes the ceiling {found.ceiling}"
    controlled = found.draws >= (CONTROLLED_SEARCH if found.kind == "lower" else CONTROLLED)
    if not found.enumerated and (found.kind == "upper" or controlled):
        room += ERRORS * (stderr + blocks.std(1).max() / len(signs) ** 0.5)
    if not np.isfinite(room):
        return "unchecked", "the reference overflows"
    low = found.kind != "lower" and value < least - room
    high = found.kind != "upper" and value > most + room
    if low or high or not np.isfinite(value):
        return "WRONG", f"{value!r} is {found.kind}, for [{least}, {most}] ± {room:.2g}"
    return found.kind, ""


def _judged_suprema(kind, found, question, functions):
    """Single suprema keep their offsets, so those count towards the rounding."""
    least, most = functions.suprema(question.given) / len(functions.size)
    room = ROOM * SINGLE * functions.size.mean()
    for at in np.flatnonzero((found > most + room) | ((found < least - room) & (kind != "lower"))):
        return "WRONG", f"{found[at]} is {kind}, for [{least[at]}, {most[at]}] ± {room:.2g}"
    return kind, ""
