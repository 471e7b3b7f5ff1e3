"""The report that has everything."""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from netrule.auditing.result import SEVERITIES, Audit
from netrule.reports.json_stream import write_json

FORMAT_VERSION = 1


def write(audit: Audit, file: BinaryIO) -> None:
    totals = {f"{severity}s": audit.total(severity) for severity in SEVERITIES}
    document = {
        "format_version": FORMAT_VERSION,
        "counts": {"models": len(audit.models), **totals, **audit.counts._asdict()},
        "checks": _records(audit.checks.values()),
        "models": _records(audit.models),
        "inventory": _records(audit.inventory),
        "blockers": {target: _records(ops) for target, ops in audit.blockers.items()},
        "findings": _records(audit.findings()),
    }
    write_json(document, file)


def _records(rows: Iterable[Any]) -> Iterator[dict[str, Any]]:
    return (row._asdict() for row in rows)
