import dataclasses

import jax
import pytest

from jaxrc._core.device import profile, using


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
