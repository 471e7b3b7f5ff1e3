"""The command line. It knows only the Python API, and imports it when a command runs."""

from __future__ import annotations

import os
import sys

import typer

from netrule.cli import audit, convert, diff, draw, find, models, rules
from netrule.cli.output import FAILED, say
from netrule.cli.process import tune_process
from netrule.errors import NetruleError

app = typer.Typer(
    help="Query, rewrite and run neural networks as database tables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (models.info, models.sql, find.find, models.optimize, convert.convert, models.run):
    app.command()(command)
app.command()(audit.audit)
app.command()(draw.draw)
app.command()(diff.diff)
app.add_typer(rules.app, name="rules")


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        tune_process()
    try:
        try:
            app(arguments, prog_name="netrule")
        finally:
            sys.stdout.flush()
    except NetruleError as problem:
        say(problem)
        sys.exit(FAILED)
    except MemoryError:
        say("error[out_of_memory]: there is not enough memory for this job")
        sys.exit(FAILED)
    except OSError as problem:
        # Files report their own errors, so this is standard output. Python would flush it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(problem, BrokenPipeError):
            say(f"error[unwritable_file]: {problem}")
        sys.exit(FAILED)
