"""The base of every public pytree."""

import equinox as eqx


class Record(eqx.Module):
    """A module that prints its numbers, where Equinox would print only their shapes."""

    def __repr__(self) -> str:
        return eqx.tree_pformat(self, short_arrays=False)
