"""Every public function and class has an example in its docstring, which prints what it says."""

import doctest
import inspect
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrc
import jaxrc.tables
from tests.oracles import ROOT

MODULES = [jaxrc, jaxrc.tables]
MODULES += filter(inspect.ismodule, (getattr(jaxrc, name) for name in jaxrc.__all__))
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if callable(getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, monkeypatch, tmp_path):
    shutil.copy(ROOT / "benchmarks" / "results" / "epyc-standard.json", tmp_path / "bench.json")
    monkeypatch.chdir(tmp_path)
    imports = {"jaxrc": jaxrc, "jax": jax, "jnp": jnp, "np": np, "optax": optax}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, imports, name, None, None)
    found = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example)
    assert found.attempted, f"{name} has no example"
    assert not found.failed
