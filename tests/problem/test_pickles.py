"""Tasks and models that earlier releases pickled, with the errors that they gave: see fixtures/make_pickles.py."""

import pickle
from pathlib import Path

import jax
import pytest
from numpy.testing import assert_allclose

import jlc

STORED = {
    (release, name): case
    for release in ("0.1.0", "0.2.0")
    for name, case in pickle.loads(
        (Path(__file__).parent / f"fixtures/predictions-{release}.pickle").read_bytes()
    ).items()
}
SLOW = ("learned", "relu", "a function", "flow", "descent", "batches")


@pytest.mark.filterwarnings("ignore:equivalence_ratio")
@pytest.mark.parametrize(
    ("release", "name"), [pytest.param(*key, marks=[pytest.mark.slow] if key[1] in SLOW else []) for key in STORED]
)
def test_the_errors_are_the_same(release, name):
    pickled, sizes, test_error, train_error = STORED[release, name]
    task, model = pickle.loads(pickled)
    # Through a pytree and a new pickle, which each need every field.
    task, model = pickle.loads(pickle.dumps(jax.tree.map(lambda leaf: leaf, (task, model))))
    result = jlc.predict(task, model, sizes)
    assert_allclose([result.test_error, result.train_error], [test_error, train_error], rtol=1e-8)
