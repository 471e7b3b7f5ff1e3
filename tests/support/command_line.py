"""Run the command line in this process."""

import contextlib
import io
from typing import NamedTuple

from netrule.cli import main


class Result(NamedTuple):
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()


def netrule_command(*arguments):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    status = 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
    return Result(status, out.buffer.getvalue(), err.buffer.getvalue().decode())
