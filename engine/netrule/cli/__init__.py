"""The command line: a module for each command, which imports the engine only when it runs."""

from __future__ import annotations

import os
import sys
from typing import Annotated

import typer

from netrule.cli import audit, convert, diff, draw, find, info, optimize, rules, run, sql
from netrule.cli.output import FAILED, say, show
from netrule.cli.process import tune_process
from netrule.errors import NetruleError, as_error, unreadable
from netrule.system.interrupts import interruptible

_INTERRUPTED = 130

app = typer.Typer(
    help="Query, rewrite and run neural networks as database tables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(info.info, sql.sql, find.find, optimize.optimize, convert.convert, run.run),
    *(audit.audit, draw.draw, diff.diff),
):
    app.command()(command)
app.add_typer(rules.app, name="rules")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        show(f"netrule {version('netrule')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if arguments is not None:
        _run(arguments)
        return
    tune_process()
    try:
        _run(None)
    except Exception as problem:
        # Python's own status would be 1, which here means findings.
        say(as_error(problem, "netrule"))
        sys.exit(FAILED)


def _run(arguments: list[str] | None) -> None:
    try:
        try:
            with interruptible():
                app(arguments, prog_name="netrule")
        finally:
            sys.stdout.flush()
    except (SystemExit, KeyboardInterrupt) as end:
        if isinstance(end, SystemExit) and end.code != _INTERRUPTED:
            raise
        say("interrupted: each output is either as it was, or written in full")
        sys.exit(_INTERRUPTED)
    except NetruleError as problem:
        say(problem)
        sys.exit(FAILED)
    except MemoryError:
        say("error[out_of_memory]: there is not enough memory for this job")
        sys.exit(FAILED)
    except OSError as problem:
        if problem.filename is not None:
            say(unreadable(problem, os.fsdecode(problem.filename)))
            sys.exit(FAILED)
        # Without a name, it is standard output. Python would flush it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(problem, BrokenPipeError):
            say(f"error[unwritable_file]: {problem}")
        sys.exit(FAILED)
