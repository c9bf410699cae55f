"""Where two solutions for learned features are almost equally probable."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import jlc

VALUES = np.array([1, 1e-3])
TEACHER = np.array([1, 27])
SAMPLES = 200
RIDGE = 0.1


def peaks(width):
    """The two local maxima of the density of log C, in closed form on a fine grid: C at each, and its log density."""
    kappa = np.geomspace(1e-6, 1, 200_000)[:, None]
    zeta = 100 / SAMPLES * (VALUES / (VALUES + kappa)).mean(1)
    scale = RIDGE * 100 / (SAMPLES * kappa[:, 0] * (1 - zeta))
    remainder = (TEACHER**2 * VALUES * kappa / (VALUES + kappa)).mean(1)
    log_det = 100 * np.log1p(VALUES / kappa).mean(1) - SAMPLES * np.log1p(-zeta) - SAMPLES * zeta
    density = width * (np.log(scale) - scale) - log_det - SAMPLES * remainder * (1 - zeta) / RIDGE
    (tops,) = np.nonzero((density[1:-1] > density[:-2]) & (density[1:-1] > density[2:]))
    return scale[tops + 1], density[tops + 1]


@pytest.mark.exhaustive
def test_next_to_the_jump_the_root_is_right_or_marked():
    jump = brentq(lambda width: np.diff(peaks(width)[1]).item(), 1.8, 2.2, xtol=1e-10)
    distances = np.geomspace(1e-7, 1e-2, 11)
    widths = jump * (1 + np.array([-distances, distances]))
    expected = np.vectorize(lambda width: peaks(width)[0][peaks(width)[1].argmax()])(widths)

    task = jlc.Task(100, jlc.Empirical(VALUES), TEACHER)
    with pytest.warns(RuntimeWarning, match="NOT_CONVERGED"):
        result = jlc.predict(task, jlc.LearnedFeatures([widths], RIDGE), SAMPLES)
    is_ok = np.asarray(result.status) == jlc.Status.OK
    assert is_ok[:, distances > 5e-4].all()
    assert_allclose(result.prior_scale, np.where(is_ok, expected, np.nan), rtol=1e-3)
