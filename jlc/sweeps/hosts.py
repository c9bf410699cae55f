"""What the processes of `jax.distributed` tell each other. With one process, nothing is sent."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

Message = TypeVar("Message")

_ERRORS = {"ValueError": ValueError, "OSError": OSError}
_HEARTBEAT_SECONDS = 60.0
"""An exchange gives up on a process that is very late, so a busy leader joins an empty one this often."""


def gather(message: Message) -> list[Message]:
    """Every process's JSON message."""
    if jax.process_count() == 1:
        return [message]
    return [json.loads(sent) for sent in _exchange(json.dumps(message).encode())]


def on_leader(action: Callable[[], Message]) -> Message:
    """Run `action` in process 0. All wait for it, however long it takes, and get its JSON answer or its error."""
    if jax.process_count() == 1:
        return action()
    if jax.process_index() == 0:
        try:
            with _heartbeat():
                answer = action()
        except Exception as error:
            kind = next((name for name, base in _ERRORS.items() if isinstance(error, base)), "")
            gather({"error": kind, "message": str(error)})
            raise
        return gather({"answer": answer})[0]["answer"]
    reply = {}
    while not reply:
        reply = gather(reply)[0]
    if "error" in reply:
        raise _ERRORS.get(reply["error"], RuntimeError)(f"in process 0: {reply['message']}")
    return reply["answer"]


@contextlib.contextmanager
def _heartbeat() -> Iterator[None]:
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(_HEARTBEAT_SECONDS):
            gather({})

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def share(results: list[np.ndarray], owned: list[tuple[int, int]]) -> None:
    """Copy to every process the range of rows that each one owns."""
    if jax.process_count() == 1:
        return
    mine = slice(*owned[jax.process_index()])
    for rows, message in zip(owned, _exchange(b"".join(result[mine].tobytes() for result in results)), strict=True):
        offset = 0
        for part in (result[slice(*rows)] for result in results):
            part[...] = np.frombuffer(message, part.dtype, part.size, offset).reshape(part.shape)
            offset += part.nbytes


def _exchange(message: bytes) -> list[bytes]:
    """Every process's message. Lengths are rounded up, since each new one is compiled."""
    lengths = multihost_utils.process_allgather(np.array(len(message), np.int32))
    padded = message.ljust(max(1024, 1 << int(lengths.max()).bit_length()), b"\0")
    gathered = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [row[:length].tobytes() for row, length in zip(gathered, lengths, strict=True)]
