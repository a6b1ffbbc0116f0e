import dataclasses
import os

import jax
import pytest

from jaxrc._core.device import profile, using

# Most of the tests' time goes on compiling small programs, which these flags make three times as
# quick. JAX 0.12 no longer knows the second. Set XLA_FLAGS, even to nothing, to test without them.
QUICKLY = ["--xla_backend_optimization_level=0", "--xla_cpu_use_fusion_emitters=false"]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICKLY[: 2 if jax.__version_info__ < (0, 11) else 1]))


@pytest.fixture
def small_tiles():
    """Make small tables take the paths of large ones."""
    with using(dataclasses.replace(profile(), tile=2**13)):
        yield


@pytest.fixture
def compiles():
    """A list that grows by one entry whenever XLA compiles."""
    seen = []

    def listen(event, seconds, **_):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
