"""Which cases of a table `make test` runs."""

import pytest


def exhaustive_except(names, *kept):
    """Parameters that are `exhaustive`, except for those that stand for the rest in `make test`."""
    assert set(kept) <= set(names)
    return [pytest.param(name, marks=() if name in kept else pytest.mark.exhaustive) for name in names]
