"""Problems and their solutions at 40 digits or more, from the JSON files beside the tests."""

import json
from pathlib import Path

import jlc

SPECTRA = {"isotropic": jlc.Isotropic, "power_law": jlc.PowerLaw, "empirical": jlc.Empirical}
MODELS = {"linear": jlc.RandomFeatures, "random_features": jlc.RandomFeatures, "learned_features": jlc.LearnedFeatures}
FOLDER = Path(__file__).parent / "theory" / "fixtures"


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def solved(name, cases):
    """The values of a generator, as floats. It runs only if its file is missing, so delete that to change a case."""
    path = FOLDER / "solved" / f"{name}.json"
    if not path.exists():
        path.write_text("[\n" + ",\n".join(json.dumps(case, default=float) for case in cases) + "\n]\n")
    return json.loads(path.read_text())


def spectrum(given):
    return SPECTRA[given["kind"]](**{name: value for name, value in given.items() if name != "kind"})


def problem(case):
    """The task, the model and the sample count."""
    test = case["test"]
    shift = jlc.Shift(test.get("values", test.get("covariance")), test.get("teacher"), test.get("noise_variance"))
    task = jlc.Task(case["dim"], spectrum(case["spectrum"]), case.get("teacher"), case["noise_variance"], shift)
    white = {"kind": "isotropic"}
    layers = [jlc.Layer(own["width"], spectrum(own.get("spectrum", white)), own["depth"]) for own in case["layers"]]
    return task, MODELS[case["model"]](layers, case["ridge"], case["prior_variance"]), case["n_samples"]
