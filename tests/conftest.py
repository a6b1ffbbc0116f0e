import sys

import jax
import pytest

import jaxrc._engine.bind
import jaxrc._engine.job  # noqa: F401


@pytest.fixture
def small_tiles(monkeypatch):
    """Make small tables take the paths of large ones."""
    for name, module in list(sys.modules.items()):
        if name.startswith("jaxrc.") and "tile_elements" in vars(module):
            monkeypatch.setattr(module, "tile_elements", lambda: 2**13)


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
