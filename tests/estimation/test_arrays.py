"""Rows as Python programs hold them."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from jlc.estimation.arrays import as_arrays

X, Y = np.arange(12.0).reshape(4, 3), np.array([1.0, 0, 0, 2])
FORMS = {
    "bfloat16": X.astype(jnp.bfloat16),
    "bfloat16 in JAX": jnp.asarray(X, jnp.bfloat16),
    "series of vectors": pd.Series(list(X)),
    "series of lists": pd.Series(X.tolist()),
    "array of vectors": pd.Series(list(X)).to_numpy(),
    "column of vectors": pd.DataFrame({"vector": list(X[:, :2]), "last": X[:, 2]}, index=[7, 7, 1, 0]),
}


@pytest.mark.parametrize("form", FORMS)
def test_features_become_the_plain_array(form):
    plain = np.asarray(as_arrays(FORMS[form], Y)[0])
    assert plain.dtype in (np.float32, np.float64)
    assert_array_equal(plain, X)


def test_arrow_tables_and_columns():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"first": X[:, 0], "vector": X[:, 1:].tolist(), "y": Y})
    features, targets = as_arrays(table.drop_columns("y"), table["y"])
    assert list(features.columns) == ["first", "vector1", "vector2"]
    assert_array_equal(np.c_[features, targets], np.c_[X, Y])


def test_a_sparse_target():
    assert_array_equal(as_arrays(X, scipy.sparse.csr_matrix(Y[:, None]))[1], Y[:, None])


def test_only_an_index_in_another_order_is_refused():
    with pytest.raises(ValueError, match=r"different orders: pass y\.loc\[X\.index\]"):
        as_arrays(pd.DataFrame(X), pd.Series(Y)[::-1])
    assert_array_equal(as_arrays(pd.DataFrame(X, index=[5, 2, 9, 0]), pd.Series(Y))[1], Y)


@pytest.mark.parametrize(("cell", "message"), [([1.0], "same length"), ("none given", "got 'none given'")])
def test_uneven_vectors_are_refused(cell, message):
    with pytest.raises(ValueError, match=f"column 'v' of X .*{message}"):
        as_arrays(pd.DataFrame({"v": [*X[:3], cell]}), Y)
