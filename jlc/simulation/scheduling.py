"""Share a curve's sample counts among as few factorisations as keep their matrices small."""

from typing import Any

import numpy as np

from jlc.simulation.experiment import Schedule


def schedule_curves(curves: np.ndarray, ranks: np.ndarray) -> tuple[Schedule, int, int]:
    """A schedule for each curve, padded to one shape, with `Layout.few_rows` and `Layout.span`."""
    longest_span = max(int(ranks.max()), 32)
    few, many = [], []
    for curve, rank in zip(curves, ranks, strict=True):
        distinct = np.unique(curve).tolist()
        few.append([p for p in distinct if p < rank])
        runs: list[list[int]] = []
        for p in reversed(distinct[len(few[-1]) :]):
            if not runs or runs[-1][0] - p > longest_span:
                runs.append([])
            runs[-1].append(p)
        many.append(runs)

    def fill(items: list[Any], length: int, fallback: Any) -> list[Any]:
        return items + [items[-1] if items else fallback] * (length - len(items))

    every_run = [run for runs in many for run in runs]
    most_few, most_runs, longest_run = (max(map(len, lists), default=0) for lists in (few, many, every_run))
    few_sizes = np.array([fill(sizes, most_few, 1) for sizes in few], int)
    many_sizes = np.array([[fill(run, longest_run, 1) for run in fill(runs, most_runs, [1])] for runs in many], int)

    order = []
    for curve, rank, below, above in zip(curves, ranks, few_sizes, many_sizes, strict=True):
        slots = {p: slot for slot, p in enumerate(above.ravel().tolist(), most_few) if p >= rank}
        slots |= {p: slot for slot, p in enumerate(below.tolist()) if p < rank}
        order.append([slots[p] for p in curve.tolist()])
    span = max([1, *(run[0] - run[-1] for run in every_run)])
    return Schedule(few_sizes, many_sizes, np.array(order)), int(few_sizes.max(initial=0)), span
