import numpy as np
import pytest

import jaxrc
from jaxrc import Finite, Linear, estimate, sweep
from tests.oracles import finite_complexity, normal

X = normal(100, 6)


def test_rows_keep_their_signs_as_the_sample_grows():
    """Rows of zeros add nothing, so on common signs only the divisor changes."""
    x = np.vstack([X[:40], np.zeros((360, 6))])
    found = sweep(Finite(), x, over="n", values=[400, 8, 40], key=0)
    assert found.values == (8, 40, 400)
    assert found.estimates[0].value == pytest.approx(finite_complexity(x[:8]))
    assert 40 * found.estimates[1].value == pytest.approx(400 * found.estimates[2].value, rel=1e-6)


def test_radius_and_dimension_give_the_single_estimates():
    found = sweep(
        jaxrc.symmetrize(Linear(5.0, intercept=1.0)), X, over="radius", values=[0.5, 2], key=0
    )
    assert found.estimates[1].value == pytest.approx(
        estimate(Linear(2.0, intercept=1.0), X, key=0).value
    )
    assert found.bounds[0]["jensen"] == pytest.approx(0.5 * np.linalg.norm(X) / 100 + 0.1)
    found = sweep(Finite(), X, over="dimension", values=[1, 6], key=0)
    assert [each.value for each in found.estimates] == [0, estimate(Finite(), X, key=0).value]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "radius"}, "no radius"),
        ({"over": "n", "values": [101]}, "at most 100"),
        ({"over": "dimension", "values": [1.5]}, "whole number"),
        ({"over": "n", "values": []}, "values"),
        ({"over": "width"}, "over must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        sweep(Finite(), X, key=0, **options)
