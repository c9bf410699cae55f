"""The parts of `python -m benchmarks accelerator` that a run on a CPU, which always agrees with itself, cannot show."""

import json
import os
import time
from functools import partial

import numpy as np
import pytest

from benchmarks import accelerator
from benchmarks.accelerator_cases import Case


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ([100, 0, np.inf, np.nan], 0),
        ([80, 0, np.inf, np.nan], 0.2),
        ([100, 1e-9, np.inf, np.nan], 1e-9),
        ([100, 0, 1e30, np.nan], np.inf),
        ([100, 0, -np.inf, np.nan], np.inf),
        ([100, 0, np.inf, 1], np.inf),
    ],
)
def test_differences_are_relative_and_poles_must_not_move(ours, expected):
    theirs = [np.zeros(()), np.array([100, 0, np.inf, np.nan])]
    assert accelerator.disagreement([np.zeros(()), np.array(ours, float)], theirs) == pytest.approx(expected, abs=0)


@pytest.mark.exhaustive
def test_a_failure_costs_its_own_case_alone(tmp_path, monkeypatch):
    calls = {"crashes": (os._exit, 1), "differs": (time.time_ns,), "agrees": (np.ones, 3)}
    cases = [Case(name, partial(partial, *call), tolerance=(0, 0)) for name, call in calls.items()]
    monkeypatch.setattr(accelerator, "cases", lambda small: cases)
    assert not accelerator.run(tmp_path, 32)
    results = json.loads((tmp_path / "accelerator.json").read_text())["results"]
    assert [result["outcome"] for result in results] == ["BrokenProcessPool", "DIFFERS", "agrees"]
    assert results[2]["device"] > 0 and "| agrees | 32 | agrees |" in (tmp_path / "accelerator.md").read_text("utf-8")
