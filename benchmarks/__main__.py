"""Run the benchmarks on whatever backend JAX finds: `python -m benchmarks --help`."""

import argparse
import dataclasses
import importlib
import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from benchmarks.harness import Row

SUITES = ("solver", "sweeps", "arithmetic", "simulation", "search")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time jlc beside its baselines.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--precision", type=int, choices=(64, 32), help="only this one (default: both)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for benchmarks.json and benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}: choose from {', '.join(SUITES)}")
    # The memory benchmarks start processes that share the accelerator.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    options.out.mkdir(parents=True, exist_ok=True)

    report: dict[str, Any] = {"format_version": 1, "machine": machine(), "results": []}
    lines = [", ".join(f"{name}: {value}" for name, value in report["machine"].items())]
    for bits in [options.precision] if options.precision else (32,) if jax.default_backend() == "tpu" else (64, 32):
        jax.config.update("jax_enable_x64", bits == 64)
        lines += ["", f"### float{bits}", "", "| Case | jlc | Baseline | | Baseline ÷ jlc | First call | Difference |"]
        lines.append("|---|--:|---|--:|--:|--:|--:|")
        for suite in options.suites or SUITES:
            for row in importlib.import_module(f"benchmarks.{suite}").run():
                lines.append(table_row(row))
                print(f"float{bits}", lines[-1], flush=True)
                entry = {"precision": bits, "suite": suite, **dataclasses.asdict(row), "ratio": row.baseline / row.ours}
                report["results"].append(entry)
                (options.out / "benchmarks.json").write_text(json.dumps(report, indent=1) + "\n")
                (options.out / "benchmarks.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def machine() -> dict[str, Any]:
    """The hardware and the versions."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "backend": jax.default_backend(),
        "devices": f"{jax.device_count()} × {jax.devices()[0].device_kind}",
        "processor": named[1] if named else platform.processor(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    } | {package: version(package) for package in ("jax", "numpy", "scipy")}


def table_row(row: Row) -> str:
    ratio = row.baseline / row.ours
    cells = (
        row.case,
        quantity(row.ours, row.unit),
        row.against,
        quantity(row.baseline, row.unit),
        f"{float(f'{ratio:.3g}'):,g}",
        "" if row.first_call is None else f"{row.first_call:.1f} s",
        "" if row.difference is None else f"{row.difference:.0e}",
    )
    return f"| {' | '.join(cells)} |"


def quantity(value: float, unit: str) -> str:
    for prefix in ("", "m", "µ", "n", "p"):
        if value >= 1 or prefix == "p":
            break
        value *= 1e3
    return f"{float(f'{value:.3g}'):,g} {prefix}{unit}"


if __name__ == "__main__":
    main()
