"""A CPU in place of a card: an H100's profile, and the peers as they run on a GPU."""

import functools
from collections.abc import Callable
from unittest import mock

import numpy as np

from benchmarks import adam, peers
from jaxrc._core.device import Profile, using
from jaxrc.bench.baseline import Contender
from jaxrc.bench.suite import Workload

H100 = Profile.of(60 * 2**30)  # the three quarters of its memory that JAX may use


def as_on_a_card(
    peer: Callable[..., Contender | None], workload: Workload, x: np.ndarray, backend: str
) -> Contender | None:
    """The peer's code and batches for a GPU, with its arrays on the CPU."""
    with using(H100), mock.patch.object(peers, "torch_device", return_value="cpu"):
        contender = peer(workload, x, "gpu")
    return contender and using(H100)(contender)


torch_float32 = functools.partial(as_on_a_card, peers.torch_float32)
torch_tf32 = functools.partial(as_on_a_card, peers.torch_tf32)
torch_reduced = functools.partial(as_on_a_card, peers.torch_reduced)
adam_torch = functools.partial(as_on_a_card, adam.adam_torch)
