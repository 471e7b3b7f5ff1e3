"""The command line: a module for each command, which imports the engine only when it runs."""

import io
import os
import sys
from typing import NoReturn

import click

from netrule.cli import audit, convert, diff, draw, find, info, optimize, rules, run, sql
from netrule.cli.output import FAILED, discard, say
from netrule.cli.process import tune_process
from netrule.errors import NetruleError, as_error, unreadable
from netrule.system.interrupts import interruptible

_INTERRUPTED = 130


@click.group(
    commands=[
        *(info.info, sql.sql, find.find, optimize.optimize, convert.convert, run.run),
        *(audit.audit, draw.draw, diff.diff, rules.group),
    ]
)
@click.version_option(package_name="netrule", message="netrule %(version)s")
def _netrule() -> None:
    """Query, rewrite and run neural networks as database tables."""


def main(arguments: list[str] | None = None) -> None:
    if arguments is not None:
        _run(arguments)
    tune_process()
    try:
        _run(sys.argv[1:])
    except Exception as problem:
        # Python's own status would be 1, which here means findings.
        say(as_error(problem, "netrule"))
        sys.exit(FAILED)


def _run(arguments: list[str]) -> NoReturn:
    try:
        try:
            # Click's own main would give status 1 for Ctrl-C and for a closed pipe.
            with interruptible(), _netrule.make_context("netrule", [*arguments]) as context:
                _netrule.invoke(context)
        finally:
            sys.stdout.flush()
    except click.exceptions.Exit as end:
        sys.exit(end.exit_code)
    except click.ClickException as problem:
        problem.show(message := io.StringIO())
        say(message.getvalue().rstrip())
        sys.exit(FAILED)
    except KeyboardInterrupt:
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
        # Without a name, it is standard output.
        discard(sys.stdout)
        if not isinstance(problem, BrokenPipeError):
            say(f"error[unwritable_file]: {problem}")
        sys.exit(FAILED)
    sys.exit(0)
