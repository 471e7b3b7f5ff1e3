"""The plan as a table: how each of the model's own ops ran."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from netrule.graph.program import Op, Program


class Choice(NamedTuple):
    """How an op runs: oneDNN's implementation, or the reason that it is on NumPy."""

    backend: str
    implementation: str = ""
    reason: str = ""


class PlanRow(NamedTuple):
    position: int
    type: str
    backend: str
    """`onednn`, `numpy` or `onnx.reference`."""
    implementation: str
    reason: str
    """Why the op is not on oneDNN."""
    fused_into: int | None
    """The position of the op that does this one's work too, and whose time includes it."""
    seconds: float | None


def plan_rows(
    original: Program, ran: Iterable[tuple[Op, Choice]], seconds: Mapping[int, float] | None
) -> list[PlanRow]:
    """Return one row for each op of `original` that the ops in `ran` stand for."""
    originals = {op.position: op for op in original.ops}
    rows: dict[int, PlanRow] = {}
    for index, (op, choice) in enumerate(ran):
        is_original = op.position in originals and originals[op.position] == op
        first, *fused = [op.position] if is_original else op.sources or [op.position]
        time = None if seconds is None else seconds.get(index, 0.0)
        if earlier := rows.get(first):
            # One op became several. The first of them on oneDNN does most of the work.
            time = time if time is None else time + (earlier.seconds or 0.0)
            if earlier.backend == "onednn":
                choice = Choice(earlier.backend, earlier.implementation)
        rows[first] = PlanRow(first, originals[first].type, *choice, None, time)
        for position in fused:
            row = PlanRow(position, originals[position].type, *choice, first, None)
            rows.setdefault(position, row)
    return sorted(rows.values())
