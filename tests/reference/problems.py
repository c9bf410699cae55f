"""Solves a problem of tests/theory/fixtures, whose keys are the names of jlc's arguments."""

import copy

import mpmath as mp

from .linear import fixed, learned
from .nonlinear import nonlinear
from .shift import shifted
from .spectra import FLAT
from .training import trained

ERRORS = "excess_error", "gibbs_error", "train_error", "zeta"
PARTS = "bias", "samples", "features", "noise", "samples_features", "noise_features"
TRAINING_ARGUMENTS = {"time": "time", "steps": "steps", "learning_rate": "rate", "batch_size": "batch"}


def spectrum_of(owner):
    given = owner.get("spectrum")
    if given is None:
        return FLAT
    if given["kind"] == "isotropic":
        return "list", [given.get("scale", 1)], [1]
    if given["kind"] == "power_law":
        return "power", given["decay"], given.get("scale", 1)
    return "list", given["values"], given.get("multiplicities", [1] * len(given["values"]))


def solve_once(problem):
    """Fields of the problem's prediction, and of its decomposition where it has one."""
    p = problem["n_samples"] or mp.inf
    data = p, problem["dim"], spectrum_of(problem)
    layers = [(layer["width"], spectrum_of(layer), layer.get("depth", 1)) for layer in problem["layers"]]
    activations = [layer.get("activation") for layer in problem["layers"]]
    ridge = problem["ridge"]
    noise = problem["noise_variance"]
    prior = problem.get("prior_variance", 1)
    teacher = problem.get("teacher")

    if "training" in problem:
        training = {TRAINING_ARGUMENTS[name]: value for name, value in problem["training"].items()}
        return {"expected": trained(*data, layers, ridge, noise, teacher, **training)}

    if problem["model"] == "learned_features":
        fit = learned(*data, layers, 1, ridge, noise, prior, teacher)
        layers = []
    elif any(activations):
        layers = [(*layer, activation) for layer, activation in zip(layers, activations, strict=True)]
        fit = nonlinear(*data, layers, ridge, noise, prior, teacher)
    else:
        fit = fixed(*data, layers, ridge, noise, prior, teacher)
    expected = {name: fit[name] for name in ERRORS} | {"prior_scale": fit.get("prior_scale", 1)}

    if "test" not in problem:
        expected["test_error"] = expected["excess_error"] + noise
        return {"expected": expected, "parts": {name: fit[name] for name in PARTS}}
    test = problem["test"]
    covariance = test.get("values") or test["covariance"]
    expected |= shifted(fit, *data, layers, noise, prior, teacher, covariance, test.get("teacher"))
    expected["test_error"] = expected["excess_error"] + test.get("noise_variance", noise)
    return {"expected": expected}


def nudged(problem, name, step):
    """The problem with one number raised by `step`. A width is the first layer's, and a test value the first one."""
    problem = copy.deepcopy(problem)
    if name == "width":
        problem["layers"][0]["width"] += step
    elif name == "test_value":
        problem["test"]["values"][0] += step
    else:
        problem[name] += step
    return problem


@mp.workdps(80)  # Without a ridge 38 digits are lost to a gap, and then 19 to a difference.
def solve(problem):
    """With the derivatives that `differentiate` lists. They are one-sided, so that a ridge may be 0."""
    solution = solve_once(problem)
    step = mp.mpf("1e-19")
    for name in problem.get("differentiate", []):
        rise = solve_once(nudged(problem, name, step))["expected"]["gibbs_error"] - solution["expected"]["gibbs_error"]
        solution.setdefault("gibbs_error_gradient", {})[name] = rise / step
    return solution
