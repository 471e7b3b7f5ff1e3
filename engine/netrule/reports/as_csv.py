"""One row for each finding, safe in a spreadsheet."""

import codecs
import csv
from operator import attrgetter
from typing import Any, BinaryIO

from netrule.auditing.result import Audit
from netrule.text.inert import one_line, spreadsheet_cell

COLUMNS = (
    *("severity", "check", "path", "line", "position", "op_type", "blob_name"),
    *("message", "help", "fingerprint"),
)


def write(audit: Audit, file: BinaryIO) -> None:
    # Quotes also keep a name with a semicolon in one cell, where that is the usual separator.
    writer = csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    writer.writerows(map(_cell, row) for row in map(attrgetter(*COLUMNS), audit.findings()))


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return spreadsheet_cell(value if value.isprintable() else one_line(value))
