"""The limits on memory that a container or a scheduler sets."""

import os

import numpy as np
import psutil
import pytest

import jlc
from jlc.runtime import hardware

MIB = 2**20
NO_LIMIT = 9223372036854771712
"""How version 1 spells it."""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(hardware, "_CGROUPS", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        hardware.host_memory.cache_clear()

    hardware.host_memory.cache_clear()
    yield write
    hardware.host_memory.cache_clear()


@pytest.mark.parametrize(
    "files",
    [
        {"own": "0::/", "memory.max": MIB},
        {"own": "0::/job/step", "job/step/memory.max": MIB, "job/memory.max": 2 * MIB},
        {"own": "0::/job/step/task", "job/step/task/memory.max": "max", "job/memory.max": MIB, "other/memory.max": 1},
        {
            "own": "5:cpu,cpuacct:/other\n4:memory:/slurm/job:7/step\n0::/",
            "memory/slurm/job:7/step/memory.limit_in_bytes": NO_LIMIT,
            "memory/slurm/job:7/memory.limit_in_bytes": MIB,
            "memory/other/memory.limit_in_bytes": 1,
        },
        {"own": "4:memory:/docker/0123", "memory/memory.limit_in_bytes": MIB},
    ],
    ids=["v2 container", "v2 own group", "v2 ancestor", "v1 ancestor", "v1 container"],
)
def test_the_tightest_control_group_counts(machine, files):
    machine(files)
    assert hardware.host_memory() == MIB
    with pytest.raises(ValueError, match="GB of memory"):
        jlc.sweep(lambda x, y: x * y, dict.fromkeys("xy", np.arange(1000.0)))


@pytest.mark.parametrize(
    "job", [{"MEM_PER_NODE": 12}, {"MEM_PER_CPU": 3, "CPUS_ON_NODE": 4}, {"MEM_PER_GPU": 6, "GPUS_ON_NODE": 2}]
)
def test_slurms_limit_counts(machine, monkeypatch, job):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert hardware.host_memory() == 12 * MIB


def test_without_a_limit_all_memory_counts(machine, monkeypatch):
    assert hardware.host_memory() == psutil.virtual_memory().total
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    machine({"own": "4:memory:/\n0::/", "memory.max": "max", "memory/memory.limit_in_bytes": NO_LIMIT})
    assert hardware.host_memory() == psutil.virtual_memory().total
