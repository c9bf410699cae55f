"""Draw the pictures of the guides: `make pictures`, or `python docs/pictures.py NAME ...` for some."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jlc

KEY = jax.random.key(0)


def overview(left: Axes, middle: Axes, right: Axes) -> None:
    task = jlc.Task(200, noise_variance=0.25)
    relu = jlc.Layer(300, jlc.Isotropic(2), activation="relu")
    sizes = np.arange(10, 1000)
    counts = [50, 100, 170, 240, 300, 380, 500, 700, 900]
    for ridge in 0.03, 0.3:
        model = jlc.RandomFeatures([relu], ridge)
        theory = jlc.predict(task, model, sizes).test_error
        real = jlc.simulate(KEY, task, model, counts, trials=20).test_error
        jlc.plot.curve(sizes, theory, points=real, points_x=counts, label=f"ridge {ridge}", ax=left)
    left.set(title="Ridge regression on ReLU features", ylabel="test error", ylim=0)

    steps = np.linspace(0, 4000, 161)
    stops = [200, 800, 1600, 2400, 3200, 4000]
    for name in "constant", "cosine":
        line, run = (jlc.RandomFeatures([relu], training=jlc.SGD(at, 0.4, 8, 0.9, name, 4000)) for at in (steps, stops))
        theory = jlc.predict(task, line, np.inf).test_error
        real = jlc.simulate(KEY, task, run, np.inf, trials=60).test_error
        jlc.plot.curve(steps, theory, points=real, points_x=stops, label=f"{name} rate", ax=middle)
    middle.set(title="SGD with momentum on the same features", xlabel="steps", ylabel="test error")

    def logistic(width: jax.Array, n_samples: jax.Array) -> jlc.Prediction:
        return jlc.predict(task.binary(), jlc.RandomFeatures([width], loss="logistic"), n_samples)

    data = jlc.sweep(logistic, {"width": np.geomspace(20, 2000, 120), "n_samples": np.geomspace(20, 20_000, 121)})
    jlc.plot.phase_diagram(data.error_rate, phase=data.phase, ax=right)
    right.set_title("Logistic regression on random features")


def tutorial(ax: Axes) -> None:
    task = jlc.Task(100, noise_variance=0.25)
    model = jlc.RandomFeatures([60], ridge=0.01)
    sizes = np.arange(1, 301)
    counts = [10, 20, 40, 80, 120, 200, 300]
    real = jlc.simulate(KEY, task, model, counts)
    theory = jlc.predict(task, model, sizes).test_error
    jlc.plot.curve(sizes, theory, points=real.test_error, errors=real.test_error_se, points_x=counts, ax=ax)


def curves(ax: Axes) -> None:
    task, sizes = jlc.Task(100, noise_variance=0.25), np.arange(1, 301)
    for width in 60, 200, np.inf:
        errors = jlc.predict(task, jlc.RandomFeatures([width], 0.01), sizes).excess_error
        ax.plot(sizes, errors, label=f"width {width:g}")
    ax.set(xlabel="samples", ylabel="excess error", ylim=(0, 4))


def scaling(ax: Axes) -> None:
    task, sizes = jlc.Task.from_power_law(1.5, 2), np.geomspace(1, 1e9, 250)
    for width in 1e2, 1e4, 1e6, np.inf:
        ax.loglog(sizes, jlc.predict(task, jlc.RandomFeatures([width]), sizes).excess_error, label=f"width {width:g}")
    ax.set(xlabel="samples", ylabel="excess error")


def kernels(ax: Axes) -> None:
    sizes = np.geomspace(2, 1e6, 300)
    counts = np.geomspace(4, 1000, 9).round()
    powers = {f"degree {degree}": np.eye(4)[degree] for degree in (1, 2, 3)}
    for label, power in (powers | {"all three": np.array([0, 1, 1, 1]) / 3}).items():
        task = jlc.Task.from_sphere(jlc.kernels.relu_ntk(3), 20, power)
        (line,) = ax.semilogx(sizes, jlc.predict(task, jlc.Linear(), sizes).excess_error, label=label)
        ax.plot(
            counts, jlc.simulate(KEY, task, jlc.Linear(), counts, trials=20).excess_error, "o", color=line.get_color()
        )
    for harmonics in 20, 209, 1520:
        ax.axvline(harmonics, color="0.7", linestyle=":")
    ax.set(xlabel="samples", ylabel="excess error")


def shift(ax: Axes) -> None:
    j, model = np.arange(1.0, 201), jlc.Linear(1e-3)
    sizes, counts = np.geomspace(4, 2000, 200), np.geomspace(4, 2000, 8).round()
    for decay in 1.5, 1:
        task = jlc.Task.from_kernel(j**-1.5, j**-2, 0.01, test=jlc.Shift(j**-decay))
        (line,) = ax.loglog(sizes, jlc.predict(task, model, sizes).excess_error, label=f"test variances j^−{decay}")
        ax.plot(counts, jlc.simulate(KEY, task, model, counts).excess_error, "o", color=line.get_color())
    ax.set(xlabel="samples", ylabel="excess error")


def nonlinear(ax: Axes) -> None:
    task, model = jlc.Task(100, noise_variance=1), jlc.RandomFeatures([jlc.Layer(600, jlc.Isotropic(0.1), 1, "tanh")])
    sizes, counts = np.geomspace(10, 3000, 400), [15, 30, 50, 70, 85, 100, 120, 150, 220, 320, 450, 800, 1200, 2000]
    ax.loglog(sizes, jlc.predict(task, model, sizes).excess_error, label="predicted")
    ax.plot(counts, jlc.simulate(KEY, task, model, counts, trials=12).excess_error, "o", label="the real network")
    ax.set(xlabel="samples", ylabel="excess error", ylim=(0.2, 50))


def training(ax: Axes) -> None:
    task, sizes = jlc.Task(100, noise_variance=0.25), np.c_[[50, 100, 200]]
    times, points = np.geomspace(1, 1e5, 150), np.geomspace(1, 1e5, 11)
    theory = jlc.predict(task, jlc.Linear(training=jlc.GradientFlow(times)), sizes).excess_error
    runs = jlc.simulate(KEY, task, jlc.Linear(training=jlc.GradientFlow(points)), sizes).excess_error
    for size, predicted, simulated in zip(sizes.flat, theory, runs, strict=True):
        (line,) = ax.loglog(times, predicted, label=f"{size} samples")
        ax.plot(points, simulated, "o", color=line.get_color())
    ax.set(xlabel="time", ylabel="excess error")


def schedules(ax: Axes) -> None:
    task = jlc.Task.from_power_law(1.5, 2, noise_variance=0.25, dim=200)
    steps = np.linspace(0, 2000, 201)
    stops = [100, 400, 800, 1200, 1600, 1800, 2000]
    for name in "constant", "cosine", "trapezoid":
        line_model, run_model = (jlc.Linear(training=jlc.SGD(at, 0.05, 4, 0.9, name, 2000)) for at in (steps, stops))
        (line,) = ax.semilogy(steps, jlc.predict(task, line_model, np.inf).excess_error, label=name)
        ax.plot(stops, jlc.simulate(KEY, task, run_model, np.inf, trials=400).excess_error, "o", color=line.get_color())
    ax.set(xlabel="steps", ylabel="excess error", ylim=(0.006, 0.3))


def classification(ax: Axes) -> None:
    task = jlc.Task(100, teacher=1, noise_variance=0.25).binary()
    sizes = np.geomspace(10, 3000, 300)
    counts = np.geomspace(10, 3000, 12).round()
    for loss, ridge in ("squared", 1e-3), ("logistic", 1e-3), ("logistic", 0.3):
        model = jlc.Linear(ridge, loss=loss)
        (line,) = ax.semilogx(sizes, jlc.predict(task, model, sizes).error_rate, label=f"{loss} loss, ridge {ridge}")
        ax.plot(counts, jlc.simulate(KEY, task, model, counts, trials=40).error_rate, "o", color=line.get_color())
    ax.axvline(jlc.separable_samples(task, jlc.Linear()), color="0.5", linestyle=":", label="separable up to here")
    ax.set(xlabel="samples", ylabel="error rate")


def optimize(ax: Axes) -> None:
    task, widths = jlc.Task(100), np.geomspace(10, 1e4, 250)
    errors = jlc.predict(task, jlc.RandomFeatures([widths], prior_variance=4), 50).gibbs_error
    model, over = jlc.RandomFeatures([300], prior_variance=4), {"width": (np.array([51, 10]), 1e4)}
    best = jlc.optimize(task, model, 50, over=over, metric="gibbs_error")
    ax.semilogx(widths, errors)
    ax.plot(best.model.layers[0].width, best.value, "o", label="the best width from 51 on, and from 10 on")
    ax.set(xlabel="width", ylabel="Gibbs error at 50 samples", ylim=(0, 5))


def sweeps(ax: Axes) -> None:
    def point(width: jax.Array, n_samples: jax.Array) -> jlc.Prediction:
        return jlc.predict(jlc.Task(100, noise_variance=0.25), jlc.RandomFeatures([width]), n_samples)

    data = jlc.sweep(point, {"width": np.geomspace(10, 1000, 200), "n_samples": np.geomspace(10, 1000, 201)})
    jlc.plot.phase_diagram(data.excess_error, phase=data.phase, ax=ax)


def save(draw: Callable[..., None]) -> None:
    """Give it axes for each of its arguments, side by side."""
    panels = len(inspect.signature(draw).parameters)
    figure = Figure(figsize=(6.4, 4) if panels == 1 else (4.4 * panels, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    draw(*axes)
    for ax in axes:
        if ax.get_legend_handles_labels()[1]:
            ax.legend(frameon=False)
    figure.savefig(Path(__file__).with_name(f"{draw.__name__}.png"))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    guides = curves, scaling, kernels, shift, nonlinear, training, schedules, classification, optimize, sweeps
    for draw in overview, tutorial, *guides:
        if draw.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            save(draw)
