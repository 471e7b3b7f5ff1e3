"""Find the first clause of a body that fails, by asking for ever longer beginnings of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from netrule.authoring.listing import op_line
from netrule.errors import NetruleError, Place
from netrule.graph.tables import ENTITY_TABLES
from netrule.language import syntax as s
from netrule.language.compiler import Compiler
from netrule.matching.session import Session
from netrule.querying.names import resolved, shown, shown_match
from netrule.text.plurals import counted

Known = Mapping[str, tuple[Any, str]]
"""Variables that have a value from the start, with its type."""

_MOST_ROWS = 100
_UNKNOWN = "a condition on none holds neither way; if a shape is unknown, give one with --input"


class Miss(NamedTuple):
    progress: tuple[int, int]
    """How many clauses held, and how many parts of the one that failed."""
    place: Place
    message: str
    help: str | None = None
    causes: Sequence[Miss] = ()


def named_clauses(body: s.Body, compiler: Compiler) -> list[s.Node]:
    """Return a body's clauses with a name for each op that has none, so that it can be fixed."""
    return [_named(clause, n, compiler) for n, clause in enumerate(body.clauses, 1)]


def _named(clause: s.Node, number: int, compiler: Compiler) -> s.Node:
    if isinstance(clause, s.Op):
        return replace(clause, label=clause.label or s.Variable(clause.place, f"op {number}"))
    if isinstance(clause, s.Call) and (columns := compiler.relation(clause.name)):
        arguments = [
            replace(term, name=f"op {number} {column}")
            if isinstance(term, s.Variable) and term.name == "_" and type == "op"
            else term
            for term, (column, type) in zip(clause.arguments, columns.types.items(), strict=False)
        ]
        return replace(clause, arguments=arguments)
    return clause


class Prober:
    """Asks about the one graph of a session."""

    def __init__(self, session: Session) -> None:
        self._session, self._compiler = session, session.compiler
        (self._graph,) = session.database.graphs
        self._entered: list[str] = []

    def rows(self, clauses: Sequence[s.Node], known: Known) -> list[dict[str, Any]]:
        return self._ask(clauses, known)[0]

    def first_miss(self, clauses: Sequence[s.Node], known: Known) -> Miss:
        """Explain clauses that have no rows."""
        ordered = self._ordered(clauses, known)
        count = next(
            (n for n in range(len(ordered)) if not self.rows(ordered[: n + 1], known)),
            len(ordered) - 1,
        )
        held, failed = ordered[:count], ordered[count]
        if isinstance(failed, s.Op):
            miss = self._pattern(held, failed, known)
        elif isinstance(failed, s.Call) and self._compiler.relation(failed.name):
            miss = self._atom(held, failed, known)
        else:
            miss = self._condition(held, failed, known)
        return miss._replace(progress=(count, miss.progress[1]))

    def _ask(
        self, clauses: Sequence[s.Node], known: Known, extra: Sequence[s.Node] = ()
    ) -> tuple[list[dict[str, Any]], dict[str, str]]:
        place = clauses[-1].place if clauses else Place("")
        query, types = self._compiler.matches(clauses, place, extra, known)
        table = self._session.rows(query._replace(sql=f"{query.sql} LIMIT {_MOST_ROWS}"))
        return table.to_pylist() if table else [], types

    def _ordered(self, clauses: Sequence[s.Node], known: Known) -> list[s.Node]:
        """Order patterns and atoms outwards from what is known. Conditions follow them."""
        rest = self._compiler.binding_order(clauses, known)
        waiting = []
        while rest and (isinstance(rest[0], s.Op) or self._is_atom(rest[0])):
            waiting.append(rest.pop(0))
        ordered: list[s.Node] = []
        bound = set(known)
        while waiting:
            ready = [clause for clause in waiting if self._compiles([*ordered, clause], known)]
            chosen = min(ready, key=lambda c: (_label(c) not in bound, bound.isdisjoint(_names(c))))
            waiting.remove(chosen)
            ordered.append(chosen)
            bound |= _names(chosen)
        return ordered + rest

    def _is_atom(self, node: s.Node) -> bool:
        return isinstance(node, s.Call) and self._compiler.relation(node.name) is not None

    def _compiles(self, clauses: Sequence[s.Node], known: Known) -> bool:
        try:
            self._compiler.binding_order(clauses, known)
        except NetruleError:
            return False
        return True

    def _shown(self, row: Mapping[str, Any], types: Mapping[str, str], name: str) -> str:
        return shown(resolved(row[name], types[name], [self._graph]))

    def _listed(self, row: Mapping[str, Any], types: Mapping[str, str], names: Any) -> str:
        return shown_match({n: resolved(row[n], types[n], [self._graph]) for n in names})

    def _context(self, row: Mapping[str, Any], types: Mapping[str, str]) -> str | None:
        ops = [name for name, type in types.items() if type == "op"]
        ops = [name for name in ops if name.isidentifier()] or ops
        return f"so far, {self._listed(row, types, ops)}" if ops else None

    # Patterns

    def _pattern(self, held: list[s.Node], pattern: s.Op, known: Known) -> Miss:
        assert pattern.label
        label, place = pattern.label, pattern.place
        (row, *_), types = self._ask(held, known)
        linked = [
            (table, s.Variable(place, blob.name))
            for table, blobs in (("writes", pattern.outputs), ("reads", pattern.inputs or ()))
            for blob in blobs
            if isinstance(blob, s.Variable) and types.get(blob.name) == "blob"
            if row[blob.name] is not None and label.name not in types
        ]
        links = [s.Call(place, table, [label, blob], []) for table, blob in linked[:1]]
        bare = replace(pattern, kinds=[], inputs=None, keywords=[], outputs=[])
        if links and not self.rows([*held, *links], known):
            blob = self._shown(row, types, linked[0][1].name)
            return Miss((0, 0), place, f"no op {links[0].name} {blob}", self._context(row, types))
        last: s.Op = bare
        for depth, (part, finer) in enumerate(_refinements(pattern, bare)):
            if not self.rows([*held, *links, finer], known):
                if depth == 0 and not links and label.name not in types:
                    return Miss((0, 0), place, f"the net has no {_kinds(pattern)}")
                miss = self._part([*held, *links, last], pattern, part, known, is_kind=depth == 0)
                return miss._replace(progress=(0, depth))
            last = finer
        return Miss((0, 0), place, "no op matches this")

    def _part(
        self, held: list[s.Node], pattern: s.Op, part: s.Node, known: Known, is_kind: bool
    ) -> Miss:
        """Say why the op that `held` ends in lacks one more part of its pattern."""
        assert pattern.label
        label, graph = pattern.label, self._graph
        if isinstance(part, s.Keyword):
            actual = s.Attribute(Place("", 1, 1, 6, "op arg"), label, part.name, part.place)
            (row, *_), types = self._ask(held, known, [actual, part.value])
            has, wanted = (self._shown(row, types, node.source) for node in (actual, part.value))
            message = f"{self._shown(row, types, label.name)} has {part.name}={has}, not {wanted}"
            return Miss((0, 0), part.place, message)
        (row, *_), types = self._ask(held, known)
        op, described = row[label.name], self._shown(row, types, label.name)
        line: str | None = f"the op is {op_line(graph, op)}"
        if is_kind:
            problem = graph.settings[graph.ops.settings[op]].problem
            help = problem and f"it is opaque, since {problem}"
            return Miss(
                (0, 0), part.place, f"{described} is not of the kind {_kinds(pattern)}", help
            )
        if isinstance(part, s.Variable):
            blobs = row.get(part.name, list(graph.flow.inputs[op]))
            blobs = blobs if isinstance(blobs, list) else [blobs]
            blob = next(b for b in blobs if b is not None and not graph.flow.is_constant[b])
            message = f'"{graph.blob_name(blob)}", which {described} reads, is no constant'
            return Miss((0, 0), part.place, message, self._why_variable(blob))
        for noun, slots, count in (
            ("input", pattern.inputs, len(graph.flow.inputs[op])),
            ("output", [*pattern.outputs, _ANY], len(graph.flow.outputs[op])),
        ):
            marks = [v for v in slots or () if isinstance(v, s.Variable)]
            fewest = sum(not (v.optional or v.rest) for v in marks)
            too_many = count > len(marks) and not any(v.rest for v in marks)
            if slots is not None and (count < fewest or too_many):
                limit = f"at most {len(marks)}" if too_many else f"at least {fewest}"
                message = f"{described} has {counted(count, noun)}, and the pattern takes {limit}"
                return Miss((0, 0), pattern.place, message, line)
        bound = [name for name in types if name in _names(pattern) and types[name] == "blob"]
        message = f"{described} does not have these blobs in these places"
        message += f": {self._listed(row, types, bound)}" if bound else ""
        return Miss((0, 0), pattern.place, message, line)

    def _why_variable(self, blob: int) -> str:
        graph = self._graph
        if (producer := graph.flow.producer[blob]) >= 0:
            return f"{graph.describe_op(producer)} writes it"
        tensor = graph.blobs.tensor[blob]
        if tensor and not tensor.load:
            return f"the file does not hold its value, which comes from {tensor.fill}"
        if (graph.blobs.carries == blob).any():
            return "the net overwrites it"
        return f"it is {graph.blobs.evidence[blob]}"

    # Relations and conditions

    def _atom(self, held: list[s.Node], atom: s.Call, known: Known) -> Miss:
        columns = self._compiler.relation(atom.name)
        assert columns is not None
        terms = dict(zip(columns.types, atom.arguments, strict=False))
        terms |= {keyword.name: keyword.value for keyword in atom.keywords}
        computed = [term for term in terms.values() if not isinstance(term, s.Variable)]
        (row, *_), types = self._ask(held, known, computed)
        keys = {c: t.name if isinstance(t, s.Variable) else t.source for c, t in terms.items()}
        fixed = {c: (row[key], columns.types[c]) for c, key in keys.items() if key in row}
        values = {c: resolved(value, type, [self._graph]) for c, (value, type) in fixed.items()}
        message = f"{atom.name} has no row" + (f" with {shown_match(values)}" if values else "")
        relation = self._compiler.library.find(atom.name)
        causes: list[Miss] = []
        can_enter = atom.name not in self._entered and fixed.keys() >= set(columns.given)
        if isinstance(relation, s.Relation) and can_enter:
            self._entered.append(atom.name)
            bodies = [named_clauses(body, self._compiler) for body in relation.bodies]
            causes = [self.first_miss(b, fixed) for b in bodies if not self.rows(b, fixed)]
            self._entered.pop()
        # An alternative for another kind of op is of no interest.
        causes = [cause for cause in causes if cause.progress > (0, 0)]
        depth = max((sum(cause.progress) for cause in causes), default=0)
        help = self._nearest(atom, terms, fixed) if not causes else None
        return Miss((0, depth), atom.place, message, help or self._context(row, types), causes)

    def _nearest(self, atom: s.Call, terms: Mapping[str, s.Node], fixed: Known) -> str | None:
        """Show a row that has the wanted ids, and differs in another column."""
        ids = {column: pair for column, pair in fixed.items() if pair[1] in ENTITY_TABLES}
        variables = [s.Keyword(atom.place, c, s.Variable(atom.place, c)) for c in terms]
        loose = replace(atom, arguments=[], keywords=variables)
        if not ids or len(ids) == len(fixed) or not self._compiles([loose], ids):
            return None
        rows, types = self._ask([loose], ids)
        return f"it has a row with {self._listed(rows[0], types, fixed)}" if rows else None

    def _condition(self, held: list[s.Node], condition: s.Node, known: Known) -> Miss:
        operands = {node.source: node for node in self._operands(condition)}
        (row, *_), types = self._ask(held, known, list(operands.values()))
        match condition:
            case s.Operation(operator="not", operands=[s.Group() | s.Op() | s.Call() as inner]) if (
                not isinstance(inner, s.Call) or self._is_atom(inner)
            ):
                parts = inner.items if isinstance(inner, s.Group) else [inner]
                named = [_named(part, 0 - n, self._compiler) for n, part in enumerate(parts)]
                rows, more = self._ask([*held, *named], known)
                names = [name for name in more if any(name in _names(part) for part in named)]
                if rows:
                    message = f"what this denies holds, with {self._listed(rows[0], more, names)}"
                    return Miss((0, 0), condition.place, message, self._context(row, types))
        facts = ", ".join(f"{name} is {self._shown(row, types, name)}" for name in operands)
        values = [row[name] for name in operands]
        is_unknown = any(v is None or (isinstance(v, list) and None in v) for v in values)
        help = _UNKNOWN if is_unknown else self._context(row, types)
        return Miss((0, 0), condition.place, f"this does not hold{': ' * bool(facts)}{facts}", help)

    def _operands(self, node: s.Node) -> Iterator[s.Node]:
        """Yield the parts of a condition whose values tell why it fails."""
        match node:
            case s.Literal():
                pass
            case s.Assignment(target=target, value=value):
                yield from (target, *self._operands(value))
            case s.Operation(operands=parts) | s.ListOf(items=parts):
                yield from (operand for part in parts for operand in self._operands(part))
            case s.Call(arguments=parts) if not self._is_atom(node):
                yield from (operand for part in parts for operand in self._operands(part))
            case _:
                yield node


_ANY = s.Variable(Place(""), "_", rest=True)


def _refinements(pattern: s.Op, bare: s.Op) -> Iterator[tuple[s.Node, s.Op]]:
    """Yield each part of a pattern, and the pattern as far as that part."""
    so_far = replace(bare, kinds=pattern.kinds)
    yield pattern.kinds[0] if len(pattern.kinds) == 1 else pattern, so_far
    inputs = [v for v in pattern.inputs or () if isinstance(v, s.Variable)]
    for count in range(len(inputs) + 1):
        if count == 0 or inputs[count - 1].const:
            loosened = [*inputs[:count], *(replace(v, const=False) for v in inputs[count:])]
            so_far = replace(so_far, inputs=pattern.inputs and loosened, outputs=pattern.outputs)
            yield inputs[count - 1] if count else pattern, so_far
    for count, keyword in enumerate(pattern.keywords, 1):
        yield keyword, replace(so_far, keywords=pattern.keywords[:count])


def _kinds(pattern: s.Op) -> str:
    return "|".join(kind.name for kind in pattern.kinds) or "op"


def _label(clause: s.Node) -> str | None:
    return clause.label.name if isinstance(clause, s.Op) and clause.label else None


def _names(clause: s.Node) -> set[str]:
    return {node.name for node in clause.walk() if isinstance(node, s.Variable)} - {"_"}
