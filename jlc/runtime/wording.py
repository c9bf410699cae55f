"""How a message names one of the caller's arguments. The command line spells them as its flags instead."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Spelling = Callable[[str, object], str]


def _as_keyword(name: str, value: object) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


_spelling = ContextVar[Spelling]("spelling", default=_as_keyword)


def argument(name: str, value: object = None) -> str:
    """The argument, with the value that the message advises if there is one."""
    return _spelling.get()(name, value)


@contextmanager
def spelled(spelling: Spelling) -> Iterator[None]:
    """Messages that are made inside name their arguments in this way."""
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)
