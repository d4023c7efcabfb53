from typing import get_args

import numpy as np
import pytest

from thalweg.shared.learn import kernels
from thalweg.shared.learn.descent import OPTIMIZERS
from thalweg.shared.learn.losses import LOSSES
from thalweg.shared.spec.job import LinearModel, Optimizer


def at(name, margin, target):
    slope, curvature = np.empty((2, 1))
    value = kernels.apply_loss(
        LOSSES[name].block, np.array([margin], float), np.array([target], float), slope, curvature
    )
    return value, slope[0], curvature[0]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("target", [0, 1])
def test_derivatives_match_finite_differences(name, target):
    for margin in np.linspace(-6, 6, 25):
        (below, *_, _), (above, *_, _) = at(name, margin - 1e-6, target), at(name, margin + 1e-6, target)
        _, slope, curvature = at(name, margin, target)
        assert slope == pytest.approx((above - below) / 2e-6, abs=1e-7)
        assert curvature == pytest.approx(
            (at(name, margin + 1e-6, target)[1] - at(name, margin - 1e-6, target)[1]) / 2e-6, abs=1e-7
        )
        assert curvature <= LOSSES[name].greatest_curvature


def test_the_logistic_loss_keeps_its_digits_at_any_margin():
    for margin in [*np.linspace(-650, 650, 2001), -1e300]:
        assert at("logistic", margin, 1)[0] == pytest.approx(np.logaddexp(0, -margin), rel=1e-12, abs=0)
    assert np.isnan(at("logistic", np.nan, 1)[0])


def test_the_schema_offers_what_is_registered():
    assert set(get_args(LinearModel.model_fields["loss"].annotation)) == {"auto", *LOSSES}
    assert set(get_args(Optimizer.model_fields["name"].annotation)) == set(OPTIMIZERS)
