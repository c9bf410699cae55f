"""Settings for the tests, and for the examples in docstrings."""

import gc
import os

# Tests spend their time compiling, not running. Subprocesses inherit these.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import numpy as np
import pytest

import jlc

jax.config.update("jax_enable_x64", True)
# Tracing leaves millions of objects in JAX's caches, and the collector would walk them again and again.
gc.set_threshold(100_000, 50, 100)


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jlc=jlc, np=np)


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry each time XLA compiles."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def pytest_sessionfinish():
    """Spare pytest's last collections, which can outlast the time that a worker is given to exit."""
    gc.freeze()
