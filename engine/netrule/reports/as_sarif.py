"""SARIF 2.1.0, for code scanning in CI. Section numbers are those of the OASIS standard."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from netrule.auditing.result import Audit, Finding
from netrule.reports.json_stream import write_json
from netrule.reports.wording import reason
from netrule.text.inert import printable

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LINK_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]"})


def write(audit: Audit, file: BinaryIO) -> None:
    levels = {group.check: group.severity for group in audit.groups}
    levels |= {check.id: check.severity for check in audit.checks.values()}
    checks = sorted(levels)
    rules = (_rule(check, levels[check], reason(audit, check) or check) for check in checks)
    run = {
        "tool": {"driver": {"name": "netrule", "version": version("netrule"), "rules": rules}},
        "invocations": [{"executionSuccessful": True}],
        "results": _results(audit, {check: index for index, check in enumerate(checks)}),
    }
    write_json({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, file)


def _rule(check: str, level: str, reason: str) -> dict[str, Any]:
    sentence, stop, _ = reason.partition(". ")
    return {
        "id": check,
        "shortDescription": _message(sentence + stop.strip()),
        "fullDescription": _message(reason),
        "help": _message(reason),
        "defaultConfiguration": {"level": level},
    }


def _results(audit: Audit, indices: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    for (check, path), findings in groupby(audit.findings(), lambda f: (f.check, f.path)):
        artifact = _artifact(path)
        # Equal findings share a fingerprint, and a consumer would merge them.
        seen: Counter[str] = Counter()
        for finding in findings:
            seen[finding.fingerprint] += 1
            help = f"\nHelp: {finding.help}" if finding.help else ""
            yield {
                "ruleId": check,
                "ruleIndex": indices[check],
                "level": finding.severity,
                "message": _message(finding.message + help),
                "locations": [_location(finding, artifact)],
                "partialFingerprints": {
                    "netrule/v1": f"{finding.fingerprint}:{seen[finding.fingerprint]}"
                },
            }


def _artifact(path: str) -> dict[str, str]:
    if Path(path).is_absolute():
        return {"uri": Path(path).as_uri()}
    return {"uri": quote(os.fsencode(Path(path).as_posix())), "uriBaseId": "%SRCROOT%"}


def _location(finding: Finding, artifact: Mapping[str, str]) -> dict[str, Any]:
    physical: dict[str, Any] = {"artifactLocation": artifact}
    if finding.line:
        physical["region"] = {"startLine": finding.line}
    logical = []
    if finding.position is not None:
        logical.append({"name": f"op {finding.position} ({finding.op_type})", "kind": "function"})
    if finding.blob_name:
        logical.append({"name": finding.blob_name, "kind": "variable"})
    return {"physicalLocation": physical} | ({"logicalLocations": logical} if logical else {})


def _message(text: str) -> dict[str, str]:
    """Keep braces from being placeholders (3.11.5), and brackets from making a link (3.11.6)."""
    text = printable(text).replace("{", "{{").replace("}", "}}")
    return {"text": text.translate(_LINK_ESCAPES) if "](" in text else text}
