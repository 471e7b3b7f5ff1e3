"""What must hold for clauses to match, read from their syntax alone."""

from __future__ import annotations

from collections.abc import Sequence

from netrule.graph.signatures import FORMATS, Signatures
from netrule.language import syntax as s
from netrule.language.compiled import Signs

_GENERAL_KINDS = ("Standard", "StandardRandom", "StandardControl")


def signs_of(clauses: Sequence[s.Node], signatures: Signatures) -> Signs:
    """Return the signs of clauses that must all be true, apart from the relations' rows."""
    signs = Signs()
    for clause in clauses:
        match clause:
            case s.Call(
                name="models", keywords=[s.Keyword(name="format", value=s.Literal() as text)]
            ):
                signs.formats |= {text.value} & {*FORMATS}
            case s.Op(inputs=[s.Variable(const=True, rest=True)]) | s.Call(name="fixed_ops"):
                signs.constant_op = True
    kinds = {op: _kinds(op, signatures) for op in clauses if isinstance(op, s.Op) and op.kinds}
    signs.kinds = list(kinds.values())
    signs.feeds = [
        (kinds[producer], kinds[consumer])
        for producer in kinds
        for consumer in kinds
        if not _blobs(producer.outputs).isdisjoint(_blobs(consumer.inputs or ()))
    ]
    return signs


def _kinds(op: s.Op, signatures: Signatures) -> frozenset[str]:
    """An op that is matched by its type has a kind of that type or a general one, or is opaque."""
    kinds = set()
    for kind in op.kinds:
        format, _, type = kind.name.partition(".")
        if type and format in FORMATS:
            spelt = (pair for f in FORMATS for pair in signatures.all_by_type.get((f, type), ()))
            kinds |= {type, *_GENERAL_KINDS, *(signature.kind for signature, _ in spelt)}
        else:
            kinds.add(kind.name)
    return frozenset(kinds)


def _blobs(slots: Sequence[s.Node]) -> set[str]:
    """Return the variables that each stand for one blob that is there."""
    variables = (slot for slot in slots if isinstance(slot, s.Variable))
    return {v.name for v in variables if not (v.optional or v.rest)} - {"_"}
