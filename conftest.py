"""Settings for the tests, and for the examples in docstrings."""

import gc
import os
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

# Tests spend their time compiling, not running, so XLA is told to optimise nothing. Subprocesses inherit this.
os.environ.setdefault("JLC_TEST_USERS_FLAGS", os.environ.get("XLA_FLAGS", ""))
if not os.environ.get("JLC_TEST_OPTIMISED"):
    os.environ["XLA_FLAGS"] = os.environ["JLC_TEST_USERS_FLAGS"] + " --xla_backend_optimization_level=0"
    if version("jaxlib").startswith("0.10."):
        # A third quicker still. Later releases abort on this flag.
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
# The workers and their subprocesses share one new folder of compiled code, which is not the user's.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ["JLC_CACHE"] = _CACHE.name
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# Each process would otherwise take most of a GPU's memory, and leave none for other workers and subprocesses.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import pytest

import jlc

jax.config.update("jax_enable_x64", True)
# Recording where each operation came from takes a fifth of the time to trace.
jax.config.update("jax_traceback_in_locations_limit", 0)
# Tracing leaves millions of objects in JAX's caches, and the collector would walk them again and again.
gc.set_threshold(100_000, 50, 100)

_OPTIONAL = ("hypothesis", "mpmath", "openpyxl", "pyarrow")
_MISSING = [package for package in _OPTIONAL if find_spec(package) is None]


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jlc=jlc, np=np)


@pytest.fixture(autouse=True, scope="module")
def _room_for_compiled_code():
    """The tests' own `jit`s keep their memory mappings, and at Linux's limit of 65,530 LLVM aborts."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def optimised(monkeypatch):
    """Have jlc's own programs, and any subprocess, compile as they do for users."""
    # XLA reads its flags once, and the other tests are to keep them.
    jax.devices()
    monkeypatch.setenv("XLA_FLAGS", os.environ["JLC_TEST_USERS_FLAGS"])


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


def _skipped_if_a_package_is_missing(report):
    for package in _MISSING:
        if report.failed and f"No module named '{package}'" in report.longreprtext:
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {package}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_if_a_package_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_if_a_package_is_missing((yield))


def pytest_sessionfinish():
    """Spare pytest's last collections, which can outlast the time that a worker is given to exit."""
    gc.freeze()
