"""Any block of a matrix of standard normal variates, without the rest of it.

The values are those of `jax.random.normal`, which hashes each entry's position but cannot draw a block.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry2x32_p


def normal(key: Array, rows: int, columns: int) -> Array:
    """A whole matrix."""
    return normal_entries(key, columns, jnp.arange(rows)[:, None], jnp.arange(columns))


def normal_entries(key: Array, width: int, row: Array, column: Array) -> Array:
    """Entries of a matrix with `width` columns. `row` and `column` broadcast.

    They are drawn in float32 always: it is faster, and a key then gives the same problem in both precisions.
    """
    # The position has two words. Any that differ between entries will do once there are more than 2³².
    row = row.astype(np.uint32)
    rows_per_word = np.uint32((2**32 - 1) // width)
    high = lax.div(row, rows_per_word)
    low = lax.rem(row, rows_per_word) * np.uint32(width) + column.astype(np.uint32)
    words = jax.random.key_data(key)
    bits = jnp.bitwise_xor(*threefry2x32_p.bind(words[0], words[1], *jnp.broadcast_arrays(high, low)))
    between_1_and_2 = lax.bitcast_convert_type((bits >> 9) | np.float32(1).view(np.uint32), np.float32)
    uniform = 2 * (between_1_and_2 - 1) + np.nextafter(np.float32(-1), np.float32(0))
    return (np.sqrt(np.float32(2)) * lax.erf_inv(uniform)).astype(float)
