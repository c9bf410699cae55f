"""The `jlc` command: its subcommands, and errors as one line."""

import functools
import gc
import os
import re
import shlex
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import jlc
from jlc.cli.curve import curve
from jlc.cli.figures import figures
from jlc.cli.forecast import forecast
from jlc.cli.optimize import optimize
from jlc.cli.phase import phase
from jlc.cli.startup import start_jax
from jlc.runtime.progress import spinner
from jlc.runtime.wording import spelled

_BAD_INPUT, _BAD_FLAGS, _INTERNAL_ERROR = 1, 2, 70
_INTERRUPTED = 130


def _with_jax(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**flags: object) -> None:
        with spinner(), spelled(_as_flag):
            start_jax(distributed=bool(flags.get("distributed")))
            command(**flags)

    return run


def _as_flag(name: str, value: object) -> str:
    """How the library's messages name an argument here."""
    flag = name.removeprefix("n_").replace("_", "-")
    if value is None or value is True:
        return f"--{flag}"
    return f"--no-{flag}" if value is False else f"--{flag}={shlex.quote(str(value))}"


app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for command in (curve, optimize, phase, forecast, figures):
    app.command()(_with_jax(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"jlc {jlc.__version__}, JAX {version('jax')}")
        raise typer.Exit


@app.callback()
def _jlc(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    """Learning curves of linear and random-feature models, for regression, classes and SGD, and from your own data."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Without `arguments`, it is the process's own."""
    if arguments is not None:
        return _run(arguments)
    # Importing and tracing make many objects that last. The collector would walk them often, and again at exit.
    gc.set_threshold(500_000)
    status = _run(sys.argv[1:])
    if status == _INTERRUPTED:
        # XLA may still be at work on another thread, and Python's own exit would pull its libraries from under it.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    gc.freeze()
    return status


def _run(arguments: Sequence[str]) -> int:
    # --debug may stand anywhere, since it is added to the end of a command that has just failed.
    others = [argument for argument in arguments if argument != "--debug"]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return app(others or ["--help"], prog_name="jlc", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except Exception as error:
        if "--debug" in arguments:
            traceback.print_exc()
        message, status = _explain(error)
        print("error:", *message.split(), file=sys.stderr)
        return status


def _explain(error: Exception) -> tuple[str, int]:
    # Typer's errors derive from Click's in some releases and from its own in others. All have this method.
    if format_message := getattr(error, "format_message", None):
        context = getattr(error, "ctx", None)
        message = format_message().replace("Value error, ", "")
        return f"{message} (see {context.command_path if context else 'jlc'} --help)", _BAD_FLAGS
    # XLA's errors are told apart only by their text, which goes on for many lines.
    if isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
        cause = str(error).partition("\n")[0].removeprefix("RESOURCE_EXHAUSTED: ")
        return f"out of memory: choose smaller sizes. {cause:.200}", _BAD_INPUT
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}", _BAD_INPUT
    if isinstance(error, OSError | ValueError):
        return str(error), _BAD_INPUT
    cause = f"{type(error).__name__}: {error!s:.300}"
    return f"internal error in jlc, not in your input ({cause}). Add --debug for its traceback", _INTERNAL_ERROR


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print("warning:", *str(message).split(), file=sys.stderr)
