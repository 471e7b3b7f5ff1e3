"""An audit's result, for people and for programs."""

from importlib import import_module
from typing import TYPE_CHECKING, BinaryIO

from netrule.errors import error

if TYPE_CHECKING:
    from netrule.auditing.result import Audit

FORMATS = ("text", "json", "csv", "sarif", "html")


def write_report(audit: Audit, format: str, file: BinaryIO) -> None:
    """Write a report in one of `FORMATS`. The file stays open."""
    if format not in FORMATS:
        help = f"the formats are {', '.join(FORMATS)}"
        raise error("bad_option", f'there is no report format "{format}"', help=help)
    import_module(f"netrule.reports.as_{format}").write(audit, file)
