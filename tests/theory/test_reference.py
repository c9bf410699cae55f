"""The high-precision solvers still give the stored values, and agree with each other where they overlap."""

import mpmath as mp
import pytest
import reference
import stored
from reference import FLAT

DATA = ("list", [9, 1, 0.1], [10, 30, 60])
TEACHER = [3, 0.5, 1]
LAYER = (150, ("list", [2, 0.5], [1, 3]), 2)
QUICK = {
    "nonlinear": "pole with a tiny ridge",
    "shift": "a structured layer and a full covariance",
    "training": "flow, infinite-mean power laws",
}
SLOW = {
    "nonlinear": "two ReLUs",
    "shift": "linear, with fewer samples than dimensions",
    "training": "many passes, with a ridge",
}


@pytest.mark.parametrize(
    ("file", "name"), [*QUICK.items(), *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW.items())]
)
def test_solving_again_gives_the_stored_values(file, name):
    case = stored.load(file)[name]
    for group, values in reference.solve(case).items():
        found = {field: float(value) for field, value in values.items()}
        assert found == pytest.approx(case[group], rel=1e-15, abs=1e-30)


def test_the_nonlinear_and_training_solvers_reduce_to_the_linear_one():
    linear = reference.fixed(50, 100, DATA, [LAYER], 0.3, 0.25, teacher=TEACHER)
    without_activation = reference.nonlinear(50, 100, DATA, [(*LAYER, None)], 0.3, 0.25, teacher=TEACHER)
    converged = reference.trained(50, 100, DATA, [LAYER], 0.3, 0.25, TEACHER, time=1e6)
    for other in without_activation, converged:
        for field, value in other.items():
            assert mp.almosteq(value, linear[field], 1e-20), field


def test_one_pass_on_white_data_follows_its_recursion():
    rate = mp.mpf(0.75)
    error = 1
    for _ in range(60):
        step = rate / 100
        error = error * (1 - 2 * step + 1.5 * step**2) + 100 * step**2 / 2 * (error + 0.25)
    found = reference.trained(mp.inf, 100, FLAT, noise=0.25, steps=60, rate=rate, batch=2)
    assert mp.almosteq(found["excess_error"], error, 1e-20)
