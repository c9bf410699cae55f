"""Run the benchmarks on whatever backend JAX finds: `python -m benchmarks --help`."""

import argparse
import dataclasses
import importlib
import os
import sys
from pathlib import Path

import jax

from benchmarks.harness import Report, Row, keep_freed_memory, machine, quantity

SUITES = (
    "first_answers",
    "solver",
    "sweeps",
    "arithmetic",
    "simulation",
    "search",
    "nonlinear",
    "training",
    "schedules",
    "losses",
)
_HEADER = [
    "| Case | jlc | Baseline | | Baseline ÷ jlc | First call | Difference |",
    "|---|--:|---|--:|--:|--:|--:|",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time jlc beside its baselines.")
    choices = (
        f"any of {', '.join(SUITES)} (default: all); or accelerator alone, which checks the device against the CPU"
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=choices)
    parser.add_argument("--precision", type=int, choices=(64, 32), help="only this one (default: both)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the report, as .json and .md")
    options = parser.parse_args()
    # A first call is to compile, whatever an earlier run has stored.
    os.environ["JLC_CACHE"] = "off"
    # Several processes share the accelerator.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if options.suites == ["accelerator"]:
        sys.exit(not importlib.import_module("benchmarks.accelerator").run(options.out, options.precision))
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"cannot run {unknown.pop()!r} here: choose {choices}")

    keep_freed_memory()
    report = Report(options.out / "benchmarks", machine())
    for bits in [options.precision] if options.precision else (32,) if jax.default_backend() == "tpu" else (64, 32):
        jax.config.update("jax_enable_x64", bits == 64)
        report.heading([f"### float{bits}", "", *_HEADER])
        for suite in options.suites or SUITES:
            for row in importlib.import_module(f"benchmarks.{suite}").run():
                entry = {"precision": bits, "suite": suite, **dataclasses.asdict(row), "ratio": row.baseline / row.ours}
                report.add(entry, table_row(row))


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


if __name__ == "__main__":
    main()
