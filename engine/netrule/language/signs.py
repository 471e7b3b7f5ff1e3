"""What must hold for clauses to match, read from their syntax."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from netrule.graph.signatures import FORMATS, Signatures
from netrule.graph.tables import STORED, tables
from netrule.language import syntax as s
from netrule.language.compiled import Columns, Ends, Signs

_GENERAL_KINDS = ("Standard", "StandardRandom", "StandardControl")

Relations = Callable[[str], Columns | None]


def signs_of(
    clauses: Sequence[s.Node], signatures: Signatures, relations: Relations = lambda name: None
) -> Signs:
    """Return the signs of clauses that must all be true, apart from the relations' rows."""
    signs = Signs()
    for clause in clauses:
        match clause:
            case s.Call(
                name="models", keywords=[s.Keyword(name="format", value=s.Literal() as text)]
            ):
                signs.formats |= {text.value} & {*FORMATS}
            case s.Call(name=name) if name in tables():
                signs.rows.add(name)
            case s.Op() if clause.kinds:
                signs.kinds.append(_kinds(clause, signatures))
    signs.feeds = [
        (first.writers, second.readers)
        for ends in _ends(clauses, signatures, relations).values()
        for first in ends
        for second in ends
        if first.writers and second.readers
    ]
    return signs


def shared_ends(
    relation: s.Relation, signatures: Signatures, relations: Relations
) -> dict[str, Ends]:
    """Return what writes and reads each column's blobs, whichever match gives the row."""
    bodies = [_ends(body.clauses, signatures, relations) for body in relation.bodies]

    def either(choices: Iterable[Iterable[frozenset[str]]]) -> frozenset[str]:
        fewest = [min(filter(None, sets), key=len, default=frozenset[str]()) for sets in choices]
        return frozenset[str]().union(*fewest) if all(fewest) else frozenset()

    return {
        column.name: Ends(
            either([end.writers for end in body[column.name]] for body in bodies),
            either([end.readers for end in body[column.name]] for body in bodies),
        )
        for column in relation.columns
    }


def _ends(
    clauses: Sequence[s.Node], signatures: Signatures, relations: Relations
) -> dict[str, list[Ends]]:
    """Return what the clauses say of each variable that stands for one blob that is there."""
    found = defaultdict(list)
    for clause in clauses:
        for term, ends in _ends_in(clause, signatures, relations):
            if isinstance(term, s.Variable) and not (term.optional or term.rest):
                found[term.name].append(ends)
    found.pop("_", None)
    return found


def _ends_in(
    clause: s.Node, signatures: Signatures, relations: Relations
) -> Iterator[tuple[s.Node, Ends]]:
    if isinstance(clause, s.Op):
        kinds = _kinds(clause, signatures)
        for term in clause.outputs:
            yield term, Ends(writers=kinds)
        for given in clause.inputs or ():
            is_constant = isinstance(given, s.Variable) and given.const
            yield given, Ends(frozenset([STORED] * is_constant), kinds)
    elif isinstance(clause, s.Call) and (columns := relations(clause.name)):
        terms = dict(zip(columns.types, clause.arguments, strict=False))
        terms |= {keyword.name: keyword.value for keyword in clause.keywords}
        yield from ((terms[name], ends) for name, ends in columns.ends.items() if name in terms)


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
