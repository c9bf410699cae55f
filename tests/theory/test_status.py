"""The one warning that a concrete call gives of its NaN and doubtful results."""

import re
import warnings

import jax
import numpy as np
import pytest

import jlc
from jlc import Status
from jlc.theory.status import warn_of


def caught(call, *arguments):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always", RuntimeWarning)
        call(*arguments)
    return found


def said(*arguments):
    (warning,) = caught(warn_of, *arguments)
    assert warning.category is RuntimeWarning
    return str(warning.message)


REMEDIES = {
    Status.INVALID_INPUT: "as concrete ones",
    Status.NOT_CONVERGED: "beyond float",
    Status.SPECTRUM_TOO_WIDE: "Set the least to zero",
    Status.UNSTABLE: "below max_learning_rate",
    Status.OUT_OF_RANGE: "Use simulate",
    Status.INACCURATE: "a lower momentum",
}


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize("status", list(Status)[1:])
def test_each_status_has_a_cause_and_a_remedy(status, x64):
    with jax.enable_x64(x64):
        message = said(np.int32(status))
    assert message.startswith(f"the result is NaN ({status.name}): ") and REMEDIES[status] in message
    assert ("jax_enable_x64" in message) == (status == Status.NOT_CONVERGED and not x64)


@pytest.mark.parametrize("x64", [True, False])
def test_a_tpu_is_sent_to_the_cpu_since_its_float64_is_no_wider(x64, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with jax.enable_x64(x64):
        message = said(np.int32(Status.NOT_CONVERGED))
    assert "JAX_PLATFORMS=cpu and JAX_ENABLE_X64=1" in message and "jax.config" not in message


def test_all_causes_share_one_warning():
    message = said(np.array([[0, 4, 4], [5, 0, 4]]), np.array([[0.05, 0.3, np.nan], [7, 0.42, 0]]))
    assert re.findall(r"(\d) of 6 results are NaN \((\w+)\)", message) == [("3", "UNSTABLE"), ("1", "OUT_OF_RANGE")]
    assert "equivalence_ratio reaches 0.42," in message


@pytest.mark.parametrize(("ratio", "count"), [(None, 0), (0.1, 0), (0.11, 1), (1.0, 1), (np.nan, 0)])
def test_a_ratio_above_a_tenth_is_told(ratio, count):
    assert len(caught(warn_of, np.zeros(3, np.int32), ratio)) == count


def test_no_results_give_no_warning():
    assert not caught(warn_of, np.zeros(0, np.int32), np.zeros(0))


def error(n_samples):
    return jlc.predict(jlc.Task(100), jlc.Linear(), n_samples).test_error


def test_grad_warns_at_the_callers_line_and_jit_is_silent():
    (warning,) = caught(jax.grad(error), -1.0)
    assert (warning.filename, warning.lineno) == (__file__, error.__code__.co_firstlineno + 1)
    assert "INVALID_INPUT" in str(warning.message)
    assert not caught(jax.make_jaxpr(error), -1.0)
