"""Problems and their solutions at 40 digits or more, from the JSON files beside the tests."""

import json
from pathlib import Path

import jlc

SPECTRA = {"isotropic": jlc.Isotropic, "power_law": jlc.PowerLaw, "empirical": jlc.Empirical}
MODELS = {"linear": jlc.RandomFeatures, "random_features": jlc.RandomFeatures, "learned_features": jlc.LearnedFeatures}


def load(name):
    return json.loads((Path(__file__).parent / "theory" / "fixtures" / f"{name}.json").read_text())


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
