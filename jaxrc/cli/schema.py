"""Every setting, once. A field is both a flag (`--foo-bar`) and a key of a config (`foo_bar`)."""

from typing import Annotated, Literal, NamedTuple

import msgspec

from jaxrc.bench.suite import Suite
from jaxrc.tables.options import TableOptions, doc


class Family(NamedTuple):
    """A class that the command line can name."""

    make: str  # module:function, called with those of its `flags` that were given
    flags: str = ""  # fields of `Functions`
    streams: bool = False  # whether it can work on a table that stays on disk


DEFAULT_CLASS = "finite"
CLASSES = {
    DEFAULT_CLASS: Family("jaxrc:Finite", streams=True),
    "linear": Family("jaxrc.cli.inputs:linear", "radius norm box intercept outputs", streams=True),
    "kernel": Family("jaxrc:Kernel", "radius kernel gamma degree coef0"),
    "mlp": Family("jaxrc:MLP", "radius norm hidden activation bias outputs steps restarts"),
    "stumps": Family("jaxrc:Stumps"),
    "learner": Family("jaxrc:Learner", "learner jobs"),
}


class Group(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Settings that belong together."""


class Common(Group, frozen=True, kw_only=True):
    """output"""

    seed: Annotated[int, doc("Fixes the signs. The default is 0.")] = 0
    json: Annotated[bool, doc("Print the result as JSON.")] = False
    output: Annotated[str | None, doc("Write the result to a .json or .csv file.")] = None
    plot: Annotated[str | None, doc("Draw the result in a .png or .svg file.")] = None
    cache: Annotated[bool, doc("Keep compiled programs for later runs. On by default.")] = True


class Input(Group, frozen=True, kw_only=True):
    """input"""

    file: Annotated[
        str | None,
        doc("A CSV, Excel, Parquet, JSON Lines, ARFF or NumPy table, or - for standard input."),
    ] = None


class Functions(Group, frozen=True, kw_only=True):
    """function class"""

    cls: Annotated[
        Literal[*CLASSES] | None,  # type: ignore[valid-type]
        doc("The default is finite: each column holds one function's values."),
    ] = msgspec.field(name="class", default=None)
    model: Annotated[
        str | None, doc("module:function. It takes the number of columns and returns a class.")
    ] = None
    learner: Annotated[
        str | None, doc("module:function. It returns an estimator with fit and predict.")
    ] = None
    jobs: Annotated[int | None, doc("learner: the most processes. One a core by default.")] = None
    radius: Annotated[
        list[float] | None, doc("The norm budget, 1 by default; or one for each layer.")
    ] = None
    norm: Annotated[
        float | str | None,
        doc("linear: p from 1 to inf, or simplex. mlp: frobenius, spectral or row_l1."),
    ] = None
    box: Annotated[tuple[float, float] | None, doc("linear: every weight lies between these.")] = (
        None
    )
    intercept: Annotated[float | None, doc("linear: the intercept's budget.")] = None
    kernel: Annotated[
        str | None, doc("rbf (the default), laplacian, polynomial, linear, precomputed.")
    ] = None
    gamma: Annotated[float | None, doc("kernel: 1 / columns by default.")] = None
    degree: Annotated[int | None, doc("polynomial kernel: 3 by default.")] = None
    coef0: Annotated[float | None, doc("polynomial kernel: 1 by default.")] = None
    hidden: Annotated[list[int] | None, doc("mlp: the widths, 32 by default.")] = None
    activation: Annotated[Literal["relu", "tanh"] | None, doc("mlp.")] = None
    bias: Annotated[list[float] | None, doc("mlp: the biases' budget.")] = None
    outputs: Annotated[
        int | None, doc("Scores per example. A multi-class loss takes it from the labels.")
    ] = None
    steps: Annotated[int | None, doc("mlp, model: the steps of each search.")] = None
    restarts: Annotated[int | None, doc("mlp, model: the random starts of each search.")] = None
    level: Annotated[
        float | None, doc("Keep the functions whose mean square, before any loss, is at most this.")
    ] = None
    loss: Annotated[
        list[str] | None,
        doc("Losses to apply in turn: hinge, or squared,clip=0:1, or module:function."),
    ] = None
    symmetrize: Annotated[
        bool, doc("Add each function's negative: the absolute-value convention.")
    ] = False


class Draws(Group, frozen=True, kw_only=True):
    """signs"""

    draws: Annotated[int | None, doc("The number of sign vectors.")] = None
    signs: Annotated[Literal["auto", "hadamard", "iid", "exhaustive"], doc("How to make them.")] = (
        "auto"
    )
    law: Annotated[
        Literal["rademacher", "gaussian"], doc("gaussian gives the Gaussian complexity.")
    ] = "rademacher"


class Estimating(Group, frozen=True, kw_only=True):
    """estimate"""

    critical_radius: Annotated[
        bool, doc("Find the level at which the local complexity equals that level.")
    ] = False
    rtol: Annotated[float | None, doc("Stop at this relative standard error.")] = None
    atol: Annotated[float | None, doc("Stop at this standard error.")] = None
    seconds: Annotated[float | None, doc("Stop after about this long.")] = None
    checkpoint: Annotated[str | None, doc("A file to save to and resume from.")] = None
    shard: Annotated[Literal["auto", "blocks", "rows"], doc("What several devices divide.")] = (
        "auto"
    )
    distributed: Annotated[bool, doc("Join the other processes of a Slurm or Open MPI job.")] = (
        False
    )
    bounds: Annotated[
        bool | None, doc("Show closed-form bounds. On, unless they take another pass over 1 GB.")
    ] = None
    picture: Annotated[Literal["convergence", "suprema", "loss"], doc("What --plot draws.")] = (
        "convergence"
    )


class Confidence(Group, frozen=True, kw_only=True):
    """confidence"""

    delta: Annotated[float, doc("The chance of failure. The default is 0.05.")] = 0.05
    draws: Annotated[int | None, doc("The number of sign vectors.")] = None


class Certifying(Group, frozen=True, kw_only=True):
    """certify"""

    range: Annotated[
        tuple[float, float] | None,
        doc("The least and greatest loss on the whole population. Required."),
    ] = None
    inequality: Annotated[
        Literal["mcdiarmid", "bousquet"],
        doc("For the Rademacher bound. bousquet uses the variance."),
    ] = "mcdiarmid"
    loss_type: Annotated[
        Literal["auto", "binary", "bounded"],
        doc("For a table of losses: whether each is an end of the range."),
    ] = "auto"
    two_sided: Annotated[bool, doc("For a class: bound the absolute gap.")] = False
    chosen_without_sample: Annotated[
        bool, doc("The numbers that a model or a loss holds owe nothing to these rows.")
    ] = False


class Backtest(Group, frozen=True, kw_only=True):
    """haircut"""

    periods_per_year: Annotated[
        float | None, doc("12 for monthly returns, 252 for daily ones. Required.")
    ] = None
    benchmark: Annotated[
        str | None, doc("A column of returns to subtract from every strategy's.")
    ] = None
    block_rows: Annotated[
        int | None, doc("Periods that share a sign. Chosen from the data by default.")
    ] = None


class Sweeping(Group, frozen=True, kw_only=True):
    """sweep"""

    over: Annotated[Literal["n", "radius", "dimension"], doc("What varies. The default is n.")] = (
        "n"
    )
    values: Annotated[list[float] | None, doc("The points. By default, a logarithmic scale.")] = (
        None
    )


class Benching(Group, frozen=True, kw_only=True):
    """bench"""

    quick: Annotated[bool, doc("Without --config: a suite of under 30 s.")] = False
    backends: Annotated[
        list[Literal["cpu", "gpu"]], doc("Where to run. The default is cpu,gpu.")
    ] = msgspec.field(default_factory=lambda: ["cpu", "gpu"])
    compare: Annotated[
        tuple[str, str] | None, doc("Show two saved runs side by side, and run nothing.")
    ] = None


COMMANDS: dict[str, tuple[str, tuple[type[msgspec.Struct], ...]]] = {
    "estimate": (
        "Estimate the Rademacher complexity of a class on a table.",
        (Input, Functions, Draws, Estimating, Common, TableOptions),
    ),
    "certify": (
        "Bound the risks of the models in a table of losses, or the gap of a class with a loss.",
        (Input, Certifying, Confidence, Functions, Common, TableOptions),
    ),
    "haircut": (
        "Discount the Sharpe ratios in a table of returns for the search that found them.",
        (Input, Backtest, Confidence, Common, TableOptions),
    ),
    "sweep": (
        "Estimate the complexity over a range of sample sizes, radii or dimensions.",
        (Input, Sweeping, Functions, Draws, Common, TableOptions),
    ),
    "bench": (
        "Time jaxrc beside tuned NumPy on every back end present.",
        (Benching, Suite, Common),
    ),
}

PATHS = ("file", "output", "plot", "checkpoint")
"""Keys whose values in a config are relative to that config."""
