"""The robustness value against a search over confounders."""

import numpy as np
import pytest

from causalframe.inference.sensitivity import OmittedVariable


@pytest.mark.parametrize(("statistic", "dof"), [(4, 100), (12, 8), (30, 20)])
def test_it_is_the_least_bound_on_both_shares_that_ends_significance(statistic, dof):
    model = OmittedVariable(statistic, 1.0, dof, 2.2)
    shares = np.meshgrid(*[np.linspace(0, 0.9995, 2_000)] * 2, sparse=True)
    left, error = model.adjusted(*shares)
    least = np.maximum(*shares)[left <= 2.2 * error].min()
    assert model.robustness_value(significance=True) == pytest.approx(least, abs=6e-4)
