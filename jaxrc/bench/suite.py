"""What a benchmark runs."""

import math
from pathlib import Path
from typing import Annotated, Literal

import msgspec

type Positive = Annotated[int, msgspec.Meta(ge=1)]
type Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e6)]

HERE = Path(__file__).parent
STANDARD = HERE / "bench-standard.toml"
QUICK = HERE / "bench-quick.toml"
TUNED_NUMPY = "jaxrc.bench.baseline:tuned_numpy"


class Workload(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One class on one float32 table.

    Attributes:
        cls: "kernel" is a precomputed RBF Gram matrix of the table. "mlp" is a ReLU network with
            Frobenius budgets, and "black_box" the same network given to `Parametric`. "ramp" is
            the ramp loss of a linear class, with labels that alternate. "convolution" and
            "attention" are black boxes that read each row as a square image.
        data: Standard normal entries, or the first `rows` of the digits, divided by 16.
        norm: p, for a linear class.
        hidden: The hidden widths of a network, or its channels.
        radius: The Euclidean budget on each array of weights, for a class that is searched.
        interface: How jaxrc is called.
        target: The least acceptable ratio to tuned NumPy (for a network, to Adam), on a CPU.
    """

    name: str
    cls: Literal[
        "finite", "linear", "kernel", "mlp", "black_box", "ramp", "convolution", "attention"
    ] = msgspec.field(name="class")
    data: Literal["normal", "digits"] = "normal"
    rows: Positive
    columns: Positive = 64
    norm: float | Literal["inf"] = 2
    hidden: tuple[Positive, ...] = ()
    radius: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    draws: Positive
    signs: Literal["auto", "hadamard", "iid"] = "auto"
    interface: Literal["eager", "jit", "run"] = "eager"
    target: float | None = None

    def __post_init__(self) -> None:
        if self.norm == math.inf:  # JSON has no such number
            msgspec.structs.force_setattr(self, "norm", "inf")
        side, least = math.isqrt(self.columns), 2 ** len(self.hidden)
        if self.cls == "convolution" and (side**2 != self.columns or side < least):
            raise ValueError(f"these convolutions need square images, at least {least} wide")
        if self.cls == "attention" and (side**2 != self.columns or side % 2):
            raise ValueError("attention needs square images of an even width")

    @property
    def by_ascent(self) -> bool:
        """Whether contenders search for the suprema, so that a higher value is a better one."""
        return self.cls not in ("finite", "linear", "kernel")


class Suite(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Workloads, and the peers that run them too."""

    workloads: Annotated[list[Workload], msgspec.Meta(description="only in a config file")] = []
    peers: Annotated[
        list[str], msgspec.Meta(description="contenders beside jaxrc, each as module:function")
    ] = msgspec.field(default_factory=lambda: [TUNED_NUMPY])
    seconds: Annotated[
        float, msgspec.Meta(gt=0, description="roughly how long to time each contender")
    ] = 1.0
    budget: Annotated[
        Seconds | None, msgspec.Meta(description="seconds for the whole run, which then stops")
    ] = None
    time_limit: Annotated[
        Seconds, msgspec.Meta(description="seconds after which a contender counts as stuck")
    ] = 600.0
