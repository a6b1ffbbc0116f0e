import re

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job
from jaxrc.cli import main
from jaxrc.sets import Ball, PerLeaf

X = np.random.default_rng(0).standard_normal((40, 30), np.float32)
Y = np.arange(40) % 2


def test_a_short_search_says_what_a_longer_one_finds_and_how_to_get_it():
    def estimate(ascent):
        cls = jaxrc.compose(jaxrc.losses.margin(), jaxrc.MLP(1), ascent)
        return jaxrc.estimate(cls, X, Y, key=0, draws=256)

    short = estimate(jaxrc.Ascent(steps=3, restarts=4))
    gain = short.details["longer_search_gain"]
    assert f"finds about {gain:.0%} more" in repr(short)
    (setting,) = re.findall(r"Ascent\(steps=(\d+), restarts=(\d+)\)", short.notes[-1])
    longer = estimate(jaxrc.Ascent(*map(int, setting)))
    assert 0.7 * gain < longer.value / short.value - 1 < 2.5 * gain


def test_the_check_leaves_the_value_alone_and_does_not_depend_on_the_batches():
    job = Job.of(bind(jaxrc.MLP(ascent=jaxrc.Ascent(2, 1)), X, None, key=0), 96, "iid", False)
    whole, parts = job.run(), job.resized(96, 2).run()
    assert parts.details == pytest.approx(whole.details, rel=1e-4)
    signs = job.plan.signs(job.sampler.key, 0, 96).spell()[0, :, : len(X)]
    unchecked = jaxrc.suprema(jaxrc.MLP(ascent=jaxrc.Ascent(2, 1)), X, signs).mean()
    assert [whole.value, parts.value] == pytest.approx([unchecked] * 2, rel=1e-5)


@pytest.mark.parametrize("share", [1.0, 0.0])
def test_parameters_that_matter_but_have_no_gradient_are_reported(share):
    def apply(params, x):
        return share * jnp.sign(x @ params[0]) @ params[1] + x[:, :4] @ params[1]

    def init(key):
        return jnp.zeros((30, 4)), jnp.zeros(4)

    cls = jaxrc.Parametric(apply, init, PerLeaf(Ball()), jaxrc.Ascent(4, 1))
    found = jaxrc.estimate(cls, X, key=0, draws=4 if share else 8)
    assert found.details["stuck"] == share
    assert ("stuck" in repr(found)) == ("no gradient" in found.notes[-1]) == bool(share)
    assert ("longer_search_gain" in found.details) == (found.draws == 8)


def test_the_command_line_takes_the_setting_and_says_what_was_missed(tmp_path, capsys):
    np.save(table := tmp_path / "x.npy", X)
    flags = "--class mlp --steps 2 --restarts 1 --draws 8"
    assert not main(["estimate", str(table), *flags.split()])
    shown = capsys.readouterr().out
    assert "from 1 starts, for up to 2 steps" in shown
    assert "--steps 6 --restarts 2" in shown
    assert "longer_search_gain" not in shown
