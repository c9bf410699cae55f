"""`optimize` against closed forms and brute force."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlc

PLAIN = jlc.Task(100)


def eq25(depth, p, prior, noise=0.0, dim=100):
    root = (prior / (1 + noise / (1 - p / dim))) ** (1 / (depth + 1))
    return p * root / (root - 1)


@pytest.mark.slow
def test_eq25_from_unequal_widths_at_depths_one_to_five():
    # One call: row k has k + 1 layers, and depth 0 in the rest.
    depths = np.tril(np.ones((5, 5)))
    layers = [jlc.Layer(width, depth=depths[:, i]) for i, width in enumerate([70, 900, 150, 3000, 55])]
    task, model = jlc.Task(100, noise_variance=0.25), jlc.RandomFeatures(layers, prior_variance=4)
    best = jlc.optimize(task, model, 50, over={"width": (51, 1e4)}, metric="gibbs_error")
    widths = np.array([layer.width for layer in best.model.layers]).T
    assert_allclose(widths, np.where(depths, eq25(np.arange(1, 6)[:, None], 50, 4, 0.25), 51), rtol=1e-6)
    assert_array_equal(best.at_bound["width"], depths - 1)


@pytest.mark.exhaustive
def test_eq26_and_its_tie():
    p, prior = np.array([20, 50, 80, 50, 50, 75]), np.array([4, 4, 4, 0.5, 1.4, 8])
    model = jlc.RandomFeatures([150], prior_variance=prior)
    best = jlc.optimize(PLAIN, model, p, over={"depth": (0, 30)}, metric="gibbs_error", integer=True)
    # The last case is exactly 3, where depths 3 and 2 tie.
    expected = np.maximum(np.floor(np.log(prior) / np.log(150 / (150 - p)) - 1e-9), 0)
    assert_array_equal(best.model.layers[0].depth, expected)


@pytest.mark.exhaustive
def test_learned_features_end_on_a_bound_unless_there_is_a_ridge():
    task = jlc.Task(100, noise_variance=np.array([0, 0, 0.25]))
    model = jlc.LearnedFeatures([200], ridge=[0, 0, 0.1], prior_variance=[0.25, 4, 4])
    best = jlc.optimize(task, model, [50, 50, 80], over={"width": (1, 1e4)}, metric="gibbs_error")
    assert_array_equal(best.at_bound["width"][:2, 0], [1, -1])
    best = jlc.optimize(task, model, [50, 50, 80], over={"width": (1, 1e4)}, metric="excess_error")
    assert_allclose(best.value[2], 0.476, atol=5e-4)
    assert_allclose(best.model.layers[0].width[2], 32, atol=1)


@pytest.mark.slow
def test_both_sides_of_the_pole_and_the_smaller_of_equal_models():
    model = jlc.RandomFeatures([300], prior_variance=4)
    over = {"width": (np.array([10, 51, 10]), 1e4)}
    best = jlc.optimize(PLAIN, model, [50, 50, 300], over=over, metric="gibbs_error")
    assert_allclose(best.model.layers[0].width, [10, 100, 100], rtol=1e-7)
    assert_allclose(best.value, [1.125, 2, 0], atol=1e-12)
    assert_array_equal(best.at_bound["width"][:, 0], [-1, 0, 0])


def test_best_ridge_is_the_noise_variance():
    noise = np.array([[1e-3], [0.25], [7]])
    task = jlc.Task(100, noise_variance=noise)
    best = jlc.optimize(task, jlc.Linear(), [30, 100, 400], over={"ridge": (0, 100)}, metric="excess_error")
    assert_allclose(best.model.ridge, noise * np.ones(3), rtol=1e-6)


@pytest.mark.exhaustive
def test_float32_finds_the_ridge_under_a_floor_of_noise(float32):
    task = jlc.Task(100, noise_variance=0.25)
    best = jlc.optimize(task, jlc.Linear(), 10_000, over={"ridge": (0, 100)}, metric="test_error")
    assert_allclose(best.model.ridge, 0.25, rtol=1e-2)
    assert_allclose(best.value, 0.25 * (1 + 100 / 9900), rtol=1e-4)


@pytest.mark.exhaustive
def test_derivatives_of_the_optimum_and_its_value():
    def optimum(noise):
        model = jlc.RandomFeatures([jlc.Layer(400, depth=2)], prior_variance=4)
        best = jlc.optimize(
            jlc.Task(100, noise_variance=noise), model, 50, over={"width": (51, 1e4)}, metric="gibbs_error"
        )
        return jnp.stack([best.model.layers[0].width, best.value])

    def closed_form(noise):
        width = eq25(2, 50, 4, noise)
        load = 2 * 50 / (width - 50)
        return jnp.stack([width, 0.5 * (1 + 4 * (1 - 50 / width) ** 2 + load) + (1 + load) * noise])

    assert_allclose(jax.jit(jax.jacrev(optimum))(0.25), jax.jacrev(closed_form)(0.25), rtol=1e-6)


def random_problems(seed, count):
    rng = np.random.default_rng(seed)
    values = np.arange(1.0, 13) ** -rng.uniform(0.5, 4, (count, 1)) * 10 ** rng.uniform(-1, 1, (count, 1))
    noise, ridge = 10 ** rng.uniform(-3, 0, count), 10 ** rng.uniform(-5, -1, count) * (np.arange(count) % 2)
    return (
        values,
        rng.normal(size=(count, 12)),
        noise,
        ridge,
        10 ** rng.uniform(-0.5, 1.5, count),
        rng.uniform(15, 300, count),
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("free", ["two widths under a budget", "width, depth and ridge"])
def test_never_worse_than_a_dense_grid(free):
    def compare(values, teacher, noise, ridge, prior, p):
        task = jlc.Task(120, jlc.Empirical(values), teacher, noise)
        if free == "two widths under a budget":
            first, second = np.geomspace(5, 2000, 90)[:, None], np.geomspace(5, 2000, 90)
            model, budget = jlc.RandomFeatures([first, second], ridge, prior), 3000 * prior + 200 * p
            options = {"over": {"width": (5, 2000)}, "cost": "parameters", "budget": budget}
            start, allowed = jlc.RandomFeatures([50, 50], ridge, prior), 120 * first + first * second + second <= budget
        else:
            layer = jlc.Layer(np.geomspace(5, 2000, 40)[:, None, None], depth=np.linspace(1, 6, 11)[:, None])
            model, allowed = jlc.RandomFeatures([layer], np.geomspace(1e-6, 10, 25), prior), True
            options = {"over": {"width": (5, 2000), "depth": (1, 6), "ridge": (1e-6, 10)}}
            start = jlc.RandomFeatures([50], 0.1, prior)
        grid = jnp.where(allowed, jlc.predict(task, model, p).gibbs_error, jnp.inf).min()
        return jlc.optimize(task, start, p, metric="gibbs_error", **options).value / grid

    assert jax.jit(jax.vmap(compare))(*random_problems(len(free), 25)).max() <= 1 + 1e-6


@pytest.mark.exhaustive
def test_compute_optimal_frontier_has_the_exponents_of_eq32():
    decay, dim, budgets = np.array([[1.5], [2], [3]]), 1e12, 1e12 * np.array([1e6, 1e8])
    over = {"width": (1, 1e7), "n_samples": (1, 1e7)}
    task = jlc.Task(dim, jlc.PowerLaw(decay))
    best = jlc.optimize(
        task, jlc.RandomFeatures([10]), 10, over=over, metric="excess_error", cost="compute", budget=budgets
    )
    # The error goes as min(n, p)^−ω at a fixed n/p, and n·p is proportional to the budget.
    for quantity, exponent in (best.value, (1 - decay) / 2), (best.n_samples, 0.5), (best.model.layers[0].width, 0.5):
        assert_allclose(np.diff(np.log(quantity)) / np.log(100), exponent * np.ones((3, 1)), atol=1e-3)
    assert np.all(best.model.layers[0].width < best.n_samples)


@pytest.mark.exhaustive
def test_whole_numbers_under_a_users_cost():
    task, budgets = jlc.Task(40, jlc.Empirical([4, 1, 0.1, 0.01]), noise_variance=0.1), np.array([97, 433, 1501, 5003])
    over = {"width": (1, 150), "n_samples": (1, 300)}
    options = {"cost": lambda model, p: model.layers[0].width * p, "budget": budgets, "integer": True}
    best = jlc.optimize(task, jlc.RandomFeatures([9], 1e-3), 9, over=over, metric="test_error", **options)
    widths, sizes = np.array(list(itertools.product(range(1, 151), range(1, 301)))).T
    errors = jlc.predict(task, jlc.RandomFeatures([widths], 1e-3), sizes).test_error
    winners = np.where(widths * sizes <= budgets[:, None], errors, np.inf).argmin(1)
    assert_array_equal([best.model.layers[0].width, best.n_samples], [widths[winners], sizes[winners]])

    with pytest.raises(ValueError, match=r"budget of 0\.5 is impossible.*costs 1\."):
        options["budget"] = np.array([97, 0.5, 97, 97])
        jlc.optimize(task, jlc.RandomFeatures([9], 1e-3), 9, over=over, metric="test_error", **options)


@pytest.mark.exhaustive
def test_a_learned_first_layer_covariance_lowers_the_error():
    rng = np.random.default_rng(0)
    covariance, teacher = np.diag(np.linspace(0.2, 2, 40)), rng.normal(size=40)
    model = jlc.RandomFeatures([60], ridge=0.01)

    def task(root):
        return jlc.Task.from_covariance(covariance, teacher, 0.05, weight_covariance=root @ root.T + 1e-3 * np.eye(40))

    gradient = jax.jit(jax.grad(lambda root: jlc.predict(task(root), model, 20).excess_error))
    optimizer, root = optax.adam(0.02), jnp.eye(40)
    state = optimizer.init(root)
    for _ in range(30):
        update, state = optimizer.update(gradient(root), state)
        root += update
    before, after = (
        jlc.simulate(jax.random.key(0), task(r), model, 20, trials=200) for r in (np.eye(40), np.array(root))
    )
    assert after.excess_error < before.excess_error / 3
    assert_allclose(after.excess_error, jlc.predict(task(np.array(root)), model, 20).excess_error, rtol=0.2)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jlc.Linear(), {"over": {"width": (1, 2)}}, "no hidden layers"),
        (jlc.Linear(), {"over": {"ridge": (2, 1)}}, "ridge is empty"),
        (jlc.Linear(), {"over": {}}, "nothing to optimize"),
        (jlc.Linear(), {"over": {"noise": (0, 1)}}, "cannot vary 'noise'"),
        (jlc.Linear(), {"over": {"ridge": (0, 1)}, "budget": 5}, "go together"),
        (jlc.Linear(), {"over": {"ridge": (0, 1)}, "metric": "loss"}, "metric must be one of"),
        (jlc.RandomFeatures([5]), {"over": {"width": (1.2, 1.8)}, "integer": True}, "no whole number"),
        (jlc.RandomFeatures([5]), {"over": {"width": [(1, 2), None]}}, "each of the 1 layers"),
        (jlc.RandomFeatures([5]), {"over": {"width": (0, 2)}}, "must be positive"),
        (jlc.Linear(training=jlc.GradientFlow(1)), {"over": {"time": (0, np.inf)}}, "bounds on time must be .* finite"),
        (jlc.Linear(training=jlc.SGD(1, 1)), {"over": {"batch_size": (1, 9)}}, "give it training=SGD"),
        (jlc.Linear(training=jlc.SGD(1, 1)), {"over": {"steps": (1, 9)}, "metric": "gibbs_error"}, "needs a posterior"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(ValueError, match=message):
        jlc.optimize(PLAIN, model, 50, **{"metric": "test_error"} | options)
