"""Problems, and their solutions at high precision, from the JSON files in tests/theory/fixtures.

Solving takes a while, so the values are kept in the folder `solved`. `python tests/stored.py` computes them all afresh.
"""

import json
import sys
from pathlib import Path

import pytest

import jlc

SPECTRA = {"isotropic": jlc.Isotropic, "power_law": jlc.PowerLaw, "empirical": jlc.Empirical}
MODELS = {"linear": jlc.RandomFeatures, "random_features": jlc.RandomFeatures, "learned_features": jlc.LearnedFeatures}
TESTS = Path(__file__).parent
FOLDER = TESTS / "theory" / "fixtures"


def solved(name, cases):
    """The values of a generator, as floats. It runs only if its file is missing, so delete that to change a case."""
    path = FOLDER / "solved" / f"{name}.json"
    if not path.exists():
        path.write_text("[\n" + ",\n".join(json.dumps(case, default=float) for case in cases) + "\n]\n")
    return json.loads(path.read_text())


def load(name):
    """The problems of one file by their names, each with what `reference.solve` gives for it."""
    problems = json.loads((FOLDER / f"{name}.json").read_text())

    def solve_each():
        import reference  # Reading stored values needs no mpmath.

        yield from map(reference.solve, problems.values())

    solutions = solved(name, solve_each())
    return {title: problems[title] | solution for title, solution in zip(problems, solutions, strict=True)}


def spectrum(owner):
    given = owner.get("spectrum", {"kind": "isotropic"})
    return SPECTRA[given["kind"]](**{name: value for name, value in given.items() if name != "kind"})


def problem(case, magnification=1):
    """The task, the model and the sample count. `magnification` multiplies the dimension, widths and samples."""
    shift = None
    if test := case.get("test"):
        shift = jlc.Shift(test.get("values", test.get("covariance")), test.get("teacher"), test.get("noise_variance"))
    task = jlc.Task(magnification * case["dim"], spectrum(case), case.get("teacher"), case["noise_variance"], shift)
    if "outliers" in case:
        task = task.with_outliers(**case["outliers"])
    if case.get("labels") == "sign":
        task = task.binary(case["threshold"])

    training = None
    if arguments := case.get("training"):
        training = jlc.GradientFlow(**arguments) if "time" in arguments else jlc.SGD(**arguments)
    layers = [
        jlc.Layer(magnification * layer["width"], spectrum(layer), layer.get("depth", 1), layer.get("activation"))
        for layer in case["layers"]
    ]
    loss = jlc.Huber(case["delta"]) if "delta" in case else case.get("loss", "squared")
    readout = case["ridge"], case.get("prior_variance", 1), training, loss, case.get("intercept", False)
    model = MODELS[case["model"]](layers, *readout)
    return task, model, magnification * (case["n_samples"] or float("inf"))


if __name__ == "__main__":
    # Each test that finds its values missing computes them, and then compares jlc with them.
    for stale in (FOLDER / "solved").glob("*.json"):
        stale.unlink()
    readers = [str(path) for path in sorted(TESTS.rglob("test_*.py")) if "import stored\n" in path.read_text()]
    sys.exit(pytest.main(["--timeout=0", *readers]))
