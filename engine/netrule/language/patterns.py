"""The parts of compiling an op pattern that need no scope: its kinds, its slots and their order."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from netrule.errors import error
from netrule.graph.signatures import Signature, count_range
from netrule.language import syntax as s
from netrule.language.kinds import Kind, check_slot_order
from netrule.language.scope import constant


def has_kind(row: Any, kind: Kind) -> Any:
    return row.c.type == constant(kind.type) if kind.type else row.c.kind == constant(kind.name)


def either_way(ops: Any) -> Any:
    """Return the ops, with each commutative one a second time with its inputs swapped."""
    swapped = ", ".join(f"list_reverse({name}) AS {name}" for name in ("inputs", "constant_inputs"))
    sql = f"FROM ops UNION ALL SELECT * REPLACE ({swapped}) FROM ops WHERE commutes"
    return sa.text(sql).columns(*(sa.column(column.name) for column in ops.c)).subquery()


def blob_variables(nodes: Sequence[s.Node]) -> list[s.Variable]:
    variables = [node for node in nodes if isinstance(node, s.Variable)]
    for node in nodes:
        if not isinstance(node, s.Variable):
            help = "give it a clause of its own, as in: t = Conv(x, w), y = Relu(t)"
            if isinstance(node, s.Op) and node.inputs is None:
                help = "a variable starts with a small letter"
            elif not isinstance(node, s.Op | s.Call):
                help = 'write "const k", and test its value with "require k == 1"'
            raise error("syntax", "an input in a pattern is a name", node.place, help)
    check_slot_order(variables)
    return variables


def check_arity(pattern: s.Op, kinds: Sequence[Kind], inputs: Sequence[s.Variable] | None) -> None:
    def fits(signature: Signature | None) -> bool:
        if signature is None:
            return True
        fewest, most = count_range(signature.inputs)
        demanded = sum(not (v.optional or v.rest) for v in inputs or ())
        enough = inputs is None or len(inputs) >= fewest or any(v.rest for v in inputs)
        outputs = sum(not (v.optional or v.rest) for v in pattern.outputs)
        return enough and demanded <= most and outputs <= count_range(signature.outputs)[1]

    if kinds and not any(fits(kind.signature) for kind in kinds):
        help = 'mark an input that may be absent with "?", or end the inputs with "..."'
        raise error(
            "wrong_arity", f"this never matches: the op is {kinds[0].usage}", pattern.place, help
        )
