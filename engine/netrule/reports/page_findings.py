"""Choose the findings that a page lists, and draw the graph around them."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, groupby
from typing import NamedTuple

from netrule.auditing.result import SEVERITIES, Audit, Finding
from netrule.drawing import rows
from netrule.drawing.scene import names_quoted, scene_of
from netrule.drawing.svg import to_svg
from netrule.graph.tables import MODEL_SHIFT

MOST_FINDINGS = 30_000
MOST_PICTURES = 1_000
_RADIUS, _OPS_IN_A_PICTURE = 2, 12
_ORDERS = f"""
    SELECT model, sum(hash(position, type, [b % {1 << MODEL_SHIFT} FOR b IN inputs]))
    FROM ops GROUP BY model
"""


class Pictures(NamedTuple):
    drawn: Sequence[tuple[int, str]]
    """The model that each is from, and its SVG."""
    chosen: dict[Finding, int]
    left_out: int
    """The findings about an op that have none."""


def listed_findings(audit: Audit) -> list[list[Finding]]:
    """Return the findings to list for each group: all, if there is room."""
    if sum(group.size for group in audit.groups) <= MOST_FINDINGS:
        runs = groupby(audit.findings(), lambda f: (f.severity, f.check, f.path))
        found = {key: list(findings) for key, findings in runs}
        return [found[group.severity, group.check, group.path] for group in audit.groups]
    ranked = _by_priority([group.first for group in audit.groups])
    kept = set(map(id, ranked[:MOST_FINDINGS]))
    return [[finding for finding in group.first if id(finding) in kept] for group in audit.groups]


def pictures_of(audit: Audit, listed: Sequence[Sequence[Finding]]) -> Pictures:
    """Models of one structure, with their ops in one order, share pictures."""
    with audit.tables() as connection:
        orders = dict(connection.sql(_ORDERS).fetchall())
    structures = {model.model: (model.structure, orders.get(model.model)) for model in audit.models}
    numbers: dict[object, int] = {}
    subjects: list[tuple[int, str]] = []
    chosen, left_out = {}, 0
    for finding in _by_priority(listed):
        if finding.op is None or finding.model is None:
            continue
        row = finding.op % (1 << MODEL_SHIFT)
        key = structures[finding.model], row, finding.message
        if key not in numbers and len(numbers) < MOST_PICTURES:
            numbers[key] = len(numbers)
            subjects.append((finding.op, finding.message))
        if key in numbers:
            chosen[finding] = numbers[key]
        else:
            left_out += 1
    return Pictures(_drawn(audit, subjects) if subjects else [], chosen, left_out)


def _drawn(audit: Audit, subjects: Sequence[tuple[int, str]]) -> list[tuple[int, str]]:
    with audit.tables() as connection:
        centres = [[op] for op, _ in subjects]
        parts = rows.surroundings(connection, centres, _RADIUS, _OPS_IN_A_PICTURE)
        ops = rows.read_ops(connection, set(chain.from_iterable(parts)))
    pictures = []
    for (op, message), part in zip(subjects, parts, strict=True):
        scene = scene_of({id: ops[id] for id in part}, [op], names_quoted(ops[op], message))
        caption = [f"in {ops[op].within}"] if ops[op].within else []
        pictures.append((op >> MODEL_SHIFT, to_svg(scene, caption, styled=False)))
    return pictures


def _by_priority(groups: Sequence[Sequence[Finding]]) -> list[Finding]:
    """Every group's first comes before any second. Then errors lead, and checks take turns."""
    groups = [group for group in groups if group]
    seen: Counter[str] = Counter()

    def turn(group: Sequence[Finding]) -> tuple[bool, int]:
        seen[group[0].check] += 1
        return group[0].severity != SEVERITIES[0], seen[group[0].check]

    ranked = (
        (depth, finding)
        for group in sorted(groups, key=turn)
        for depth, finding in enumerate(group)
    )
    return [finding for _, finding in sorted(ranked, key=lambda pair: pair[0])]
