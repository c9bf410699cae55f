"""The `jlc` command: its subcommands, JAX's settings, and errors as one line."""

import contextlib
import importlib.metadata
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from jlc.cli.curve import curve
from jlc.cli.figures import figures
from jlc.cli.forecast import forecast
from jlc.cli.optimize import optimize
from jlc.cli.phase import phase

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for command in (curve, optimize, phase, forecast, figures):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        installed = next(iter(importlib.metadata.distributions(name="jlc")), None)
        print(f"jlc {installed.version if installed else '(not installed)'}, JAX {jax.__version__}")
        raise typer.Exit


@app.callback()
def _jlc(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Learning curves of linear, random-feature and deep Bayesian linear models."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command in float64, and return its exit status. Without `arguments`, it is the process's own."""
    jax.config.update("jax_enable_x64", True)
    if arguments is None:
        arguments = sys.argv[1:]
        _keep_compiled_code()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return app(list(arguments) or ["--help"], prog_name="jlc", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(_usage(error), 2)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename and error.strerror else error, 1)
    except (ValueError, TypeError) as error:
        return _fail(error, 1)
    except MemoryError as error:
        return _fail(f"out of memory: choose smaller sizes. {error}", 1)


def _keep_compiled_code() -> None:
    """Let a second run skip compilation. JAX's own variables move the cache or switch it off."""
    # JAX's default keeps only programs that took a second to compile, and ours are many and small.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jlc"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))


def _usage(error: Any) -> str:
    context = getattr(error, "ctx", None)
    message = error.format_message().replace("Value error, ", "")
    return f"{message} (see {context.command_path if context else 'jlc'} --help)"


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("warning:", *str(message).split(), file=sys.stderr)


def _fail(message: object, status: int) -> int:
    print("error:", *str(message).split(), file=sys.stderr)
    return status
