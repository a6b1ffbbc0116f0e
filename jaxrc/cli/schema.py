"""Every setting, once. A field is both a flag (`--foo-bar`) and a key of a config (`foo_bar`)."""

from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

from jaxrc.bench.suite import Suite
from jaxrc.tables.options import TableOptions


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
    "mlp": Family("jaxrc:MLP", "radius norm hidden activation bias outputs"),
}


class Group(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Settings that belong together."""


class Common(Group, frozen=True, kw_only=True):
    """output"""

    seed: Annotated[int, Meta(description="Fixes the signs. The default is 0.")] = 0
    json: Annotated[bool, Meta(description="Print the result as JSON.")] = False
    output: Annotated[str | None, Meta(description="Write the result to a .json or .csv file.")] = (
        None
    )
    plot: Annotated[str | None, Meta(description="Draw the result in a .png or .svg file.")] = None


class Input(Group, frozen=True, kw_only=True):
    """input"""

    file: Annotated[
        str | None,
        Meta(description="A CSV, TSV, gzip, Parquet, NPY or NPZ table, or - for standard input."),
    ] = None


class Functions(Group, frozen=True, kw_only=True):
    """function class"""

    cls: Annotated[
        Literal[*CLASSES] | None,  # type: ignore[valid-type]
        Meta(description="The default is finite: each column holds one function's values."),
    ] = msgspec.field(name="class", default=None)
    model: Annotated[
        str | None,
        Meta(description="module:function. It takes the number of columns and returns a class."),
    ] = None
    radius: Annotated[
        list[float] | None,
        Meta(description="The norm budget, 1 by default; or one for each layer."),
    ] = None
    norm: Annotated[
        float | str | None,
        Meta(
            description="linear: p from 1 to inf, or simplex. mlp: frobenius, spectral or row_l1."
        ),
    ] = None
    box: Annotated[
        tuple[float, float] | None, Meta(description="linear: every weight lies between these.")
    ] = None
    intercept: Annotated[float | None, Meta(description="linear: the intercept's budget.")] = None
    kernel: Annotated[
        str | None,
        Meta(description="rbf (the default), laplacian, polynomial, linear, precomputed."),
    ] = None
    gamma: Annotated[float | None, Meta(description="kernel: 1 / columns by default.")] = None
    degree: Annotated[int | None, Meta(description="polynomial kernel: 3 by default.")] = None
    coef0: Annotated[float | None, Meta(description="polynomial kernel: 1 by default.")] = None
    hidden: Annotated[list[int] | None, Meta(description="mlp: the widths, 32 by default.")] = None
    activation: Annotated[Literal["relu", "tanh"] | None, Meta(description="mlp.")] = None
    bias: Annotated[list[float] | None, Meta(description="mlp: the biases' budget.")] = None
    outputs: Annotated[
        int | None,
        Meta(description="Scores per example. A multi-class loss takes it from the labels."),
    ] = None
    loss: Annotated[
        list[str] | None,
        Meta(
            description="Losses to apply in turn: hinge, or squared,clip=0:1, or module:function."
        ),
    ] = None
    symmetrize: Annotated[
        bool, Meta(description="Add each function's negative: the absolute-value convention.")
    ] = False


class Draws(Group, frozen=True, kw_only=True):
    """signs"""

    draws: Annotated[int | None, Meta(description="The number of sign vectors.")] = None
    signs: Annotated[
        Literal["auto", "hadamard", "iid", "exhaustive"], Meta(description="How to make them.")
    ] = "auto"


class Estimating(Group, frozen=True, kw_only=True):
    """estimate"""

    rtol: Annotated[float | None, Meta(description="Stop at this relative standard error.")] = None
    atol: Annotated[float | None, Meta(description="Stop at this standard error.")] = None
    seconds: Annotated[float | None, Meta(description="Stop after about this long.")] = None
    checkpoint: Annotated[str | None, Meta(description="A file to save to and resume from.")] = None
    shard: Annotated[
        Literal["auto", "blocks", "rows"], Meta(description="What several devices divide.")
    ] = "auto"
    distributed: Annotated[
        bool, Meta(description="Join the other processes of a Slurm or Open MPI job.")
    ] = False
    bounds: Annotated[
        bool | None,
        Meta(description="Show closed-form bounds. On, unless they take another pass over 1 GB."),
    ] = None
    picture: Annotated[
        Literal["convergence", "suprema", "loss"], Meta(description="What --plot draws.")
    ] = "convergence"


class Confidence(Group, frozen=True, kw_only=True):
    """confidence"""

    delta: Annotated[float, Meta(description="The chance of failure. The default is 0.05.")] = 0.05
    draws: Annotated[int | None, Meta(description="The number of sign vectors.")] = None


class Certifying(Group, frozen=True, kw_only=True):
    """certify"""

    range: Annotated[
        tuple[float, float] | None,
        Meta(description="The least and greatest loss on the whole population. Required."),
    ] = None
    inequality: Annotated[
        Literal["mcdiarmid", "bousquet"],
        Meta(description="For the Rademacher bound. bousquet uses the variance."),
    ] = "mcdiarmid"
    loss_type: Annotated[
        Literal["auto", "binary", "bounded"],
        Meta(description="For a table of losses: whether each is an end of the range."),
    ] = "auto"
    two_sided: Annotated[bool, Meta(description="For a class: bound the absolute gap.")] = False


class Backtest(Group, frozen=True, kw_only=True):
    """haircut"""

    periods_per_year: Annotated[
        float | None, Meta(description="12 for monthly returns, 252 for daily ones. Required.")
    ] = None
    block_rows: Annotated[
        int | None, Meta(description="Periods that share a sign. Chosen from the data by default.")
    ] = None


class Sweeping(Group, frozen=True, kw_only=True):
    """sweep"""

    over: Annotated[
        Literal["n", "radius", "dimension"], Meta(description="What varies. The default is n.")
    ] = "n"
    values: Annotated[
        list[float] | None, Meta(description="The points. By default, a logarithmic scale.")
    ] = None


class Benching(Group, frozen=True, kw_only=True):
    """bench"""

    quick: Annotated[bool, Meta(description="Without --config: a suite of under 30 s.")] = False
    backends: Annotated[
        list[Literal["cpu", "gpu"]], Meta(description="Where to run. The default is cpu,gpu.")
    ] = msgspec.field(default_factory=lambda: ["cpu", "gpu"])
    compare: Annotated[
        tuple[str, str] | None,
        Meta(description="Show two saved runs side by side, and run nothing."),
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
