"""`simulate` with a training, against optax on the network as it is written down."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less

import jlc
from jlc import SGD, Linear, RandomFeatures, Task

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)


def test_steps_match_optax_by_hand():
    dim, width, p, ridge, rate, trials = 40, 60, 30, 0.5, 2.5, 400
    optimiser = optax.chain(optax.add_decayed_weights(ridge / p), optax.sgd(rate))

    def trial(x, weights, noise):
        mixing, teacher, readout, errors = weights / (dim * width) ** 0.5, np.full(dim, dim**-0.5), np.zeros(width), []
        features, labels = x @ mixing, x @ teacher + 0.5 * noise
        for _ in range(3):
            gradient = jax.grad(lambda v: optax.l2_loss(features @ v, labels).mean())(readout)
            readout = optax.apply_updates(readout, optimiser.update(gradient, optimiser.init(readout), readout)[0])
            errors.append([((mixing @ readout - teacher) ** 2).sum(), ((features @ readout - labels) ** 2).mean()])
        return jax.numpy.array(errors).T

    draws = (np.random.default_rng(i).normal(size=(trials, *s)) for i, s in enumerate([(p, dim), (dim, width), (p,)]))
    by_hand = np.asarray(jax.jit(jax.vmap(trial))(*draws))
    problem = (
        Task(dim, teacher=1, noise_variance=0.25),
        RandomFeatures([width], ridge, training=SGD([1, 2, 3], rate)),
        p,
    )
    mean, error = by_hand.mean(0), by_hand.std(0) / trials**0.5
    result = jlc.simulate(KEY, *problem, trials=trials)
    assert_array_less(abs(np.array([result.excess_error, result.train_error]) - mean), 4 * 2**0.5 * error)
    theory = jlc.predict(*problem)
    assert_array_less(abs(np.array([theory.excess_error, theory.train_error]) - mean), 4 * error + 0.5 / p * mean)


def test_one_run_gives_the_curve_and_diverged_runs_are_counted():
    def run(steps):
        model = Linear(training=SGD(steps, np.c_[[0.5, 4]], np.c_[[2, 1]]))
        with pytest.warns(RuntimeWarning, match="They diverged"):
            return jlc.simulate(KEY, Task(8, teacher=1, noise_variance=0.1), model, 12, trials=5)

    result, other = run([300, 0, 70]), run([1, 299, 300])
    assert_array_equal(result.failed, [[0, 0, 0], [5, 0, 5]])
    assert_allclose(result.excess_error[:, 1], 1)
    assert_allclose(result.excess_error[0, 0], other.excess_error[0, 2], rtol=1e-12)
    assert np.isnan(result.excess_error[1, 0])
    assert result.gibbs_error is None


@pytest.mark.slow
def test_many_passes_with_momentum_and_a_schedule():
    """With one input and no noise, descent on p samples is scalar heavy ball, at a curvature of χ²ₚ/p."""
    rates = 0.3 * (1 - np.arange(6) / 6)
    curvature = np.random.default_rng(0).chisquare(50, 200_000) / 50
    miss = np.ones_like(curvature)
    velocity = 0
    for rate in rates:
        velocity = 0.7 * velocity + curvature * miss
        miss = miss - rate * velocity
    model = jlc.Linear(training=jlc.SGD(6, 0.3, momentum=0.7, schedule="linear"))
    found = jlc.simulate(jax.random.key(0), jlc.Task(1, teacher=1), model, 50, trials=2000)
    assert abs(found.excess_error - (miss**2).mean()) < 4 * found.excess_error_se < 0.1 * found.excess_error
