"""Words and groupings that the reports for people share."""

from collections import defaultdict

from netrule.auditing.result import SEVERITIES, Audit, Group
from netrule.text.plurals import counted


def groups_by_check(audit: Audit) -> dict[tuple[str, str], list[Group]]:
    """Return the groups of each severity and check, the gravest first."""
    groups = defaultdict(list)
    for group in audit.groups:
        groups[group.severity, group.check].append(group)
    return groups


def reason(audit: Audit, check: str) -> str:
    return " ".join(audit.checks[check].reason.split()) if check in audit.checks else ""


def summary(audit: Audit) -> str:
    totals = ", ".join(counted(audit.total(severity), severity) for severity in SEVERITIES)
    return "; ".join([f"{counted(len(audit.models), 'model')}: {totals}", *asides(audit)])


def asides(audit: Audit) -> list[str]:
    """Return each count that is not of models or findings shown, unless it is 0."""
    counts = audit.counts
    texts = (
        (counts.unchanged, f"{counted(counts.unchanged, 'model')} unchanged"),
        (counts.unreadable, f"{counted(counts.unreadable, 'file')} unreadable"),
        (counts.passed_over, f"{counted(counts.passed_over, 'other file')} passed over"),
        (counts.ignored, f"{counted(counts.ignored, 'finding')} ignored"),
        (counts.in_baseline, f"{counted(counts.in_baseline, 'finding')} in the baseline"),
    )
    return [text for count, text in texts if count]
