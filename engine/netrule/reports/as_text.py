"""The report for a terminal. What matters most comes last, where it does not scroll away."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from netrule.auditing.result import SEVERITIES, Audit, Group, OpCount
from netrule.reports.wording import groups_by_check, reason, summary
from netrule.text.inert import one_line
from netrule.text.plurals import counted

FILES_PER_CHECK = 5
"""Of warnings and notes. Every file with an error is named."""
BLOCKERS_PER_TARGET = 20
_WIDTH = 100


def write(audit: Audit, file: BinaryIO) -> None:
    encoding = sys.stdout.encoding if file.isatty() else "utf-8"
    for line in _lines(audit):
        file.write(f"{one_line(line)}\n".encode(encoding, "backslashreplace"))


def _lines(audit: Audit) -> Iterator[str]:
    left_out = 0
    checks = groups_by_check(audit)
    for severity, check in sorted(checks, key=lambda key: -SEVERITIES.index(key[0])):
        groups = checks[severity, check]
        shown = groups if severity == "error" else groups[:FILES_PER_CHECK]
        if len(shown) > FILES_PER_CHECK:
            shown = [group._replace(first=group.first[:1]) for group in shown]
        total = sum(group.size for group in groups)
        left_out += total - sum(len(group.first) for group in shown)
        yield f"{severity}[{check}]: {counted(total, 'finding')} in {counted(len(groups), 'file')}"
        yield from textwrap.wrap(
            reason(audit, check), _WIDTH, initial_indent="  # ", subsequent_indent="  # "
        )
        yield from _findings(shown, groups[len(shown) :])
        yield ""
    for target, blockers in audit.blockers.items():
        yield from _blockers(target, blockers)
        yield ""
    if left_out:
        yield f"{counted(left_out, 'finding')} not shown; --format json, csv and sarif list all"
    yield summary(audit)


def _findings(shown: Sequence[Group], others: Sequence[Group]) -> Iterator[str]:
    helps = {finding.help for group in shown for finding in group.first}
    said = None
    for group in shown:
        for finding in group.first:
            line = f":{finding.line}" if finding.line else ""
            yield f"  {finding.path}{line}: {finding.message}"
            if len(helps) > 1 and finding.help not in (None, said):
                yield f"    = help: {finding.help}"
            said = finding.help
        if more := group.size - len(group.first):
            yield f"  {group.path}: and {more:,} more"
    if others:
        more = sum(group.size for group in others)
        yield f"  and {more:,} more in {counted(len(others), 'other file')}"
    if len(helps) == 1 and said:
        yield f"  = help: {said}"


def _blockers(target: str, blockers: Sequence[OpCount]) -> Iterator[str]:
    if not blockers:
        yield f"target {target}: no op blocks it"
        return
    yield f"target {target}: blocked by {counted(len(blockers), 'op type')}"
    yield f"  {'models':>7}  {'ops':>9}  type"
    for type, ops, models in blockers[:BLOCKERS_PER_TARGET]:
        yield f"  {models:>7,}  {ops:>9,}  {type}"
    if len(blockers) > BLOCKERS_PER_TARGET:
        yield f"  and {len(blockers) - BLOCKERS_PER_TARGET:,} more; --format json lists all"
