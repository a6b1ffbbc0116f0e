"""Compare jaxrc with a float64 reference on generated classes, data and routes."""

import argparse
import collections
import gc
import itertools
import os
import re
import secrets
import sys
import textwrap
import time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the reference's products are small
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")

import jax

from tests.oracle.routes import ROUTES
from tests.oracle.trials import OUTCOMES, trial

# A product that refused everything, or bounded it by infinity, would never be wrong.
MOST = {"refused": 0.2, "heuristic": 0.1, "infinite": 0.01, "unchecked": 0.03}
ENOUGH = 300  # cases, for those shares to mean something


def main():
    parser = argparse.ArgumentParser("python -m tests.oracle", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="stop after this long")
    parser.add_argument("--trials", type=int, default=10**9, help="or after so many classes")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--replay", type=int, nargs="+", metavar="TRIAL", help="only these trials")
    parser.add_argument("--quick", action="store_true", help="compile without optimisations")
    given = parser.parse_args()
    jax.config.update("jax_disable_most_optimizations", given.quick)
    print(f"seed {given.seed}", flush=True)

    started, counts, refusals = time.monotonic(), collections.Counter(), collections.Counter()
    for done, number in enumerate(given.replay or range(given.trials), 1):
        cases = list(trial(given.seed, number))
        counts.update((case.route, case.outcome) for case in cases)
        refusals.update(_gist(case.remark) for case in cases if case.outcome == "refused")
        seconds, wrong = time.monotonic() - started, [c for c in cases if c.outcome == "WRONG"]
        for route, group in itertools.groupby(wrong, lambda case: case.route):
            for case in itertools.islice(group, None if given.replay else 1):
                print(
                    f"\nWRONG by {route} at {seconds:.0f} s: --seed {given.seed} --replay {number}"
                )
                print(textwrap.indent(f"{case.text}\n{case.remark}", "    "), flush=True)
        if seconds > 60 * given.minutes:
            break
        if done % 16 == 0:  # Programs hold memory mappings, of which a process gets 65,530.
            jax.clear_caches()
            gc.collect()

    print(f"\n{done:,} classes and {counts.total():,} cases in {seconds:.0f} s\n")
    faults = _report(counts, refusals)
    print("\n" + ("\n".join(faults) or "Nothing was wrong."))
    return bool(faults)


def _gist(message):
    return re.sub(r"-?\d[\d.,e+-]*", "#", message)[:90]


def _report(counts, refusals):
    """Print the counts, and return what is amiss with them."""
    totals = {name: sum(counts[route, name] for route in ROUTES) for name in OUTCOMES}
    table = {route: [counts[route, name] for name in OUTCOMES] for route in ROUTES}
    for label, row in {"": OUTCOMES, **table, "all": totals.values()}.items():
        print(f"{label:20}" + "".join(f"{cell:>10}" for cell in row))
    print("\nThe commonest refusals:")
    for message, count in refusals.most_common(12):
        print(f"{count:8}  {message}")
    faults = [f"{totals['WRONG']:,} cases were wrong."] * bool(totals["WRONG"])
    if counts.total() >= ENOUGH:
        for name, share in MOST.items():
            faults += [f"Over {share:.0%} were {name}."] * (totals[name] > share * counts.total())
        for route, row in table.items():
            mostly = sum(row) >= 32 and counts[route, "refused"] > sum(row) / 2
            faults += [f"Most cases by {route} were refused."] * mostly
    return faults


if __name__ == "__main__":
    sys.exit(main())
