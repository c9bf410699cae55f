"""What jlc asks of XLA. Each option is tried before it is used."""

import os
from functools import cache

import jax
import numpy as np

Option = tuple[str, int | str]

FULL_LEVEL = 3
"""XLA's own level, with none of the options that shorten the wait. Those make a warm sweep up to twice as slow."""
_LEVEL = "xla_backend_optimization_level"
_ALWAYS_ON_CPU: dict[str, int | str] = {
    # With AVX-512, XLA would use half of each vector.
    "xla_cpu_prefer_vector_width": 512,
    # YNNPACK may multiply matrices, but not fuse. In jaxlib 0.10.2 its fusion of a small product with a sum is wrong
    # past 16,384 rows (jax-ml/jax 39103).
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_SOONER: dict[str, int | str] = {
    "xla_cpu_parallel_codegen_split_count": 4,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_emitter_verification_level": 0,
    "xla_llvm_disable_expensive_passes": True,
}


def compiler_options(level: int) -> dict[str, int | str]:
    """For a program at this level of optimisation."""
    if level == FULL_LEVEL:
        return _cpu_options()
    # One level stands for all in the probe, which takes 10 ms.
    options = _cpu_options(**_SOONER, **{_LEVEL: 1})
    has_levels = options.pop(_LEVEL, None) is not None
    # A level that the user has given XLA stands.
    if has_levels and _LEVEL not in os.environ.get("XLA_FLAGS", ""):
        options[_LEVEL] = level
    return options


def _cpu_options(**options: int | str) -> dict[str, int | str]:
    """Of these options and those that every program needs, the ones that this backend and this XLA take."""
    if jax.default_backend() != "cpu":
        return {}
    return dict(_known(*(_ALWAYS_ON_CPU | options).items()))


@cache
def _known(*options: Option) -> tuple[Option, ...]:
    """XLA's options come and go between releases, and it refuses one that it does not know."""
    try:
        jax.jit(lambda x: x, compiler_options=dict(options)).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return tuple(option for option in options if len(options) > 1 and _known(option))
    return options
