"""What pyright makes of a user's script."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RIGHT = """
import jax
import numpy as np
import pandas as pd
import jlc

key = jax.random.key(0)
task = jlc.Task.from_power_law(1.5, 2, dim=np.array([100, 200]))
model = jlc.RandomFeatures([200, jlc.Layer(300, activation="relu")], training=jlc.SGD([10, 20], 0.1, schedule="cosine"))
result = jlc.predict(task, model, [10, 20])
real = jlc.simulate(key, task, model, 10)
best = jlc.optimize(task, model, 10, over={"width": (1, 10)}, metric="test_error", cost="compute", budget=1e6)
pilot = jlc.Pilot(pd.DataFrame(), pd.Series())
diagram = jlc.sweep(lambda n: jlc.predict(task, model, n), {"n": range(9)})
jlc.plot.phase_diagram(diagram.test_error, phase=diagram.phase).set_title("phases")
jlc.plot.curve([10, 20], result.test_error, points=real.test_error)
print(result.status.max(), best.model.layers[0].width.shape, pilot.forecast(100).lower.min(), pilot.n_samples + 1)
if result.excess_error is not None:
    print(2 * result.excess_error[0])
"""
WRONG = [
    "jlc.predicts",
    "task.dimension",
    "result.excess_errors",
    "result.gibbs_error.mean()",
    "result.error_rate + 1",
    "result.status.upper()",
    "real.test_error_se[0]",
    "real.bayes_error_rate",
    "best.values",
    "best.model.training.steps",
    "pilot.forecast(100).accuracy * 100",
    "pilot.class_shares.max()",
    "pilot.check().left_out_accuracy + 1",
    "jlc.decompose(task, model, 10).variance",
    "jlc.finite_size(task, model, 10).test_error",
    "jlc.predict(model, task, 10)",
    "jlc.samples_needed(task, model, 0.1, metric='loss')",
    "jlc.RandomFeatures([200], activation='relu')",
    "jlc.plot.curve([10, 20], result)",
]


@pytest.mark.slow
def test_every_misuse_fails_and_right_use_passes(tmp_path):
    pytest.importorskip("pyright")
    (tmp_path / "script.py").write_text(RIGHT + "\n".join(WRONG))
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, "script.py"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).stdout)
    lines = (tmp_path / "script.py").read_text().splitlines()
    errors = [entry for entry in report["generalDiagnostics"] if entry["severity"] == "error"]
    assert {lines[error["range"]["start"]["line"]] for error in errors} == set(WRONG)
