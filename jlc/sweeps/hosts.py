"""What the processes of `jax.distributed` tell each other. With one process, nothing is sent."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

_ERRORS = {"ValueError": ValueError, "OSError": OSError}


def agree(message: Any) -> bool:
    """Whether every process has the same JSON message."""
    return jax.process_count() == 1 or len(set(_exchange(json.dumps(message).encode()))) == 1


def on_leader(action: Callable[[], Any]) -> Any:
    """Run `action` in process 0. All get its JSON answer or its error, so that none is left waiting."""
    if jax.process_count() == 1:
        return action()
    reply = {}
    if jax.process_index() == 0:
        try:
            reply = {"answer": action()}
        except Exception as error:
            kind = next((name for name, base in _ERRORS.items() if isinstance(error, base)), "")
            _exchange(json.dumps({"error": kind, "message": str(error)}).encode())
            raise
    reply = json.loads(_exchange(json.dumps(reply).encode())[0])
    if "error" in reply:
        raise _ERRORS.get(reply["error"], RuntimeError)(f"in process 0: {reply['message']}")
    return reply["answer"]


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
