"""Turn lark's parse tree into syntax nodes. Each method is a rule of `grammar.lark`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lark import Token, Transformer, v_args
from lark.tree import Meta

from netrule.errors import NetruleError, Place, error
from netrule.language import syntax as s
from netrule.language.outline import Chunk

_ESCAPES = {"n": "\n", "t": "\t", '"': '"', "\\": "\\"}
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


@dataclass(frozen=True, eq=False)
class _Spread(s.Node):
    variable: s.Variable


@v_args(meta=True, inline=True)
class TreeBuilder(Transformer[Token, Any]):
    def __init__(self, chunk: Chunk, parse_placeholder: Callable[[Chunk], s.Node]) -> None:
        super().__init__(visit_tokens=False)
        self._chunk, self._parse_placeholder = chunk, parse_placeholder

    def _at(self, span: Any) -> Place:
        width = span.end_column - span.column if span.end_line == span.line else 1000
        return self._chunk.place(span.line, span.column, width)

    def _name(self, token: Token, **marks: bool) -> s.Variable:
        return s.Variable(self._at(token), token.strip("`"), **marks)

    def _head(self, name: Token) -> tuple[Place, str, str]:
        return self._at(name), str(name), self._chunk.doc

    # Declarations

    def import_(self, meta: Meta, name: Token) -> s.Import:
        is_path = name.type == "STRING"
        return s.Import(self._at(name), _text(name) if is_path else str(name), "", is_path)

    def param(self, meta: Meta, name: Token, default: s.Node | None) -> s.Param:
        return s.Param(*self._head(name), default)

    def signature(self, meta: Meta, op: s.Node, traits: list[s.Node] | None) -> s.OpSignature:
        if not isinstance(op, s.Op) or len(op.kinds) != 1 or op.inputs is None:
            raise _wrong(op, "a signature looks like: signature y = MyOp(x, const w, alpha=1.0)")
        kind = op.kinds[0]
        head = kind.place, kind.name, self._chunk.doc
        return s.OpSignature(*head, _variables(op.inputs), op.outputs, op.keywords, traits or [])

    def relation(self, meta: Meta, name: Token, columns: Any, *bodies: Any) -> s.Relation:
        if isinstance(bodies[0], s.Literal):
            return s.Relation(*self._head(name), columns, [], bodies[0])
        return s.Relation(*self._head(name), columns, list(bodies), None)

    def column(self, meta: Meta, given: Token | None, name: Token, type: Token | None) -> s.Node:
        return s.RelationColumn(self._at(name), str(name), bool(given), type and self._name(type))  # type: ignore[arg-type]

    def sql(self, meta: Meta, text: Token) -> s.Literal:
        return s.Literal(self._at(text), text[3:-3] if text.type == "LONG_STRING" else _text(text))

    def rewrite(self, meta: Meta, name: Token, inexact: Token | None, *parts: Any) -> s.Rewrite:
        return s.Rewrite(*self._head(name), bool(inexact), *parts)

    def check(self, meta: Meta, name: Token, severity: Token, body: s.Body, *rest: Any) -> s.Check:
        _, subject, message, help = rest
        texts = self._template(message), help and self._template(help)
        return s.Check(*self._head(name), self._name(severity), body, self._name(subject), *texts)

    def pack(self, meta: Meta, name: Token, *phases: s.Phase) -> s.Pack:
        return s.Pack(*self._head(name), list(phases))

    def phase(self, meta: Meta, verb: Token, *names: Token) -> s.Phase:
        return s.Phase(self._at(verb), str(verb), [self._name(name) for name in names])

    # Clauses and actions

    def _list(self, meta: Meta, *items: Any) -> list[Any]:
        return list(items)

    columns = steps = items = _list

    def body(self, meta: Meta, *clauses: s.Node) -> list[s.Node]:
        return [_assignment(clause) for clause in clauses]

    actions = body

    def rule_body(self, meta: Meta, matched: list[s.Node], *where: list[s.Node]) -> s.Body:
        return s.Body(self._at(meta), matched, [clause for body in where for clause in body])

    query = rule_body

    def binding(self, meta: Meta, name: Token, value: s.Node) -> s.Assignment:
        return s.Assignment(self._at(meta), self._name(name), value)

    def requirement(self, meta: Meta, condition: s.Node) -> s.Require:
        return s.Require(self._at(meta), condition)

    def equation(self, meta: Meta, left: s.Node, right: s.Node) -> s.Node:
        place = self._at(meta)
        if isinstance(right, s.Op):
            outputs = _variables(left.items if isinstance(left, s.Group) else [left])
            return replace(right, place=place, outputs=outputs)
        if isinstance(left, s.Op) and left.inputs is None and len(left.kinds) == 1:
            left = left.kinds[0]
        if not isinstance(left, s.Variable):
            raise error("syntax", '"=" gives a value to a name', place, 'to compare, write "=="')
        return s.Keyword(place, left.name, right)

    def label(self, meta: Meta, name: Token, op: s.Node) -> s.Op:
        return replace(_op(op, "a label"), place=self._at(meta), label=self._name(name))

    def keep(self, meta: Meta, op: s.Node) -> s.Op:
        return replace(_op(op, '"keep"'), keep=True)

    def remove(self, meta: Meta, name: Token) -> s.Remove:
        return s.Remove(self._at(meta), self._name(name))

    def evaluate(self, meta: Meta, name: Token) -> s.Evaluate:
        return s.Evaluate(self._at(meta), self._name(name))

    def rename_like(self, meta: Meta, name: Token, other: Token) -> s.RenameLike:
        return s.RenameLike(self._at(meta), self._name(name), self._name(other))

    def rename_to(self, meta: Meta, name: Token, value: s.Node) -> s.RenameTo:
        if isinstance(value, s.Literal) and value.source.startswith('"'):
            value = self._template_at(value.source, value.place)
        return s.RenameTo(self._at(meta), self._name(name), value)

    def set_column(self, meta: Meta, name: Token, column: Token, value: s.Node) -> s.SetColumn:
        return s.SetColumn(self._at(meta), self._name(name), self._name(column), value)

    # Expressions

    def conditional(self, meta: Meta, then: s.Node, test: s.Node, otherwise: s.Node) -> s.Node:
        return s.Operation(self._at(meta), "if", [test, then, otherwise])

    def binary(self, meta: Meta, left: s.Node, operator: Token, right: s.Node) -> s.Node:
        if operator in ("==", "!=") and isinstance(right, s.Op) and right.kinds:
            raise _bare_word(right.kinds[0])
        return s.Operation(self._at(meta), str(operator), [left, right])

    def unary(self, meta: Meta, operator: Token, operand: s.Node) -> s.Node:
        if (
            operator == "-"
            and isinstance(operand, s.Literal)
            and type(operand.value) in (int, float)
        ):
            return s.Literal(self._at(meta), -operand.value)
        return s.Operation(self._at(meta), "negate" if operator == "-" else "not", [operand])

    def not_in(self, meta: Meta, left: s.Node, _: Token, operator: Token, right: s.Node) -> s.Node:
        return s.Operation(self._at(meta), "not", [self.binary(meta, left, operator, right)])

    def index(self, meta: Meta, owner: s.Node, index: s.Node) -> s.Node:
        return s.Operation(self._at(meta), "index", [owner, index])

    def attribute(self, meta: Meta, owner: s.Node, name: Token) -> s.Node:
        return s.Attribute(self._at(meta), owner, str(name), self._at(name))

    def variable(self, meta: Meta, name: Token) -> s.Node:
        return self._name(name)

    def const(self, meta: Meta, name: Token, mark: Token | None) -> s.Node:
        return self._name(name, const=True, optional=mark == "?", rest=mark == "...")

    def suffixed(self, meta: Meta, name: Token, mark: Token) -> s.Node:
        return self._name(name, optional=mark == "?", rest=mark == "...")

    def anything(self, meta: Meta, mark: Token) -> s.Node:
        return s.Variable(self._at(mark), "_", rest=True)

    def spread(self, meta: Meta, name: Token) -> s.Node:
        return _Spread(self._at(meta), self._name(name))

    def number(self, meta: Meta, text: Token) -> s.Node:
        is_int = text.isdigit() and len(text) < 19
        return s.Literal(self._at(meta), int(text) if is_int else float(text))

    def string(self, meta: Meta, text: Token) -> s.Node:
        return s.Literal(self._at(meta), _text(text))

    def constant(self, meta: Meta, word: Token) -> s.Node:
        return s.Literal(self._at(meta), {"true": True, "false": False, "none": None}[word])

    def list_of(self, meta: Meta, items: list[s.Node] | None) -> s.Node:
        return s.ListOf(self._at(meta), items or [])

    def group(self, meta: Meta, items: list[s.Node]) -> s.Node:
        if len(items) == 1 and not isinstance(items[0], s.Keyword):
            return items[0]
        return s.Group(self._at(meta), self.body(meta, *items))

    def call(self, meta: Meta, name: Token, items: list[s.Node] | None) -> s.Node:
        positional = [item for item in items or [] if not isinstance(item, s.Keyword)]
        return s.Call(self._at(meta), str(name), positional, _keywords(items or []))

    def aggregate(self, meta: Meta, name: Token, value: s.Node, body: list[s.Node]) -> s.Node:
        return s.Aggregate(self._at(meta), str(name), value, body)

    def kinds(self, meta: Meta, *names: Token) -> list[s.Variable]:
        return [self._name(name) for name in names if name.type != "STAR"]

    def bare_op(self, meta: Meta, kinds: list[s.Variable]) -> s.Op:
        return s.Op(self._at(meta), kinds, None, [], None)

    def op(self, meta: Meta, kinds: list[s.Variable], items: list[s.Node] | None) -> s.Op:
        items = items or []
        for item in items:
            if isinstance(item, s.Op) and item.inputs is None and item.outputs and item.kinds:
                raise _bare_word(item.kinds[0])
        spreads = [item for item in items if isinstance(item, _Spread)]
        if len(spreads) > 1:
            raise _wrong(spreads[1], "an op takes its arguments from one other op at most")
        inputs = [item for item in items if not isinstance(item, s.Keyword | _Spread)]
        like = spreads[0].variable if spreads else None
        return s.Op(self._at(meta), kinds, inputs, _keywords(items), like)

    def _template(self, token: Token) -> s.Template:
        return self._template_at(token, self._at(token))

    def _template_at(self, quoted: str, place: Place) -> s.Template:
        parts: list[s.Node] = []
        done = 1
        for found in _PLACEHOLDER.finditer(quoted):
            parts.append(s.Literal(place, _text(f'"{quoted[done : found.start()]}"')))
            done = found.end()
            if found[1] is None:
                parts.append(s.Literal(place, found[0][0]))
                continue
            # Padded so that places inside the braces are places in the file.
            padded = " " * (place.column + found.start()) + found[1]
            inner = Chunk("", "", padded, "", place.path, place.line, shown=place.text)
            parts.append(self._parse_placeholder(inner))
        return s.Template(place, [*parts, s.Literal(place, _text('"' + quoted[done:]))])


def _text(quoted: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), quoted[1:-1])


def _wrong(node: s.Node, message: str) -> NetruleError:
    return error("syntax", message, node.place)


def _bare_word(word: s.Variable) -> NetruleError:
    is_keyword = word.name.lower() in ("true", "false", "none")
    help = f"write {word.name.lower()}" if is_keyword else f'a text goes in quotes: "{word.name}"'
    return error("syntax", f"expected a value, but {word.name} would be an op", word.place, help)


def _op(node: s.Node, what: str) -> s.Op:
    if isinstance(node, s.Keyword) and isinstance(node.value, s.Call):
        raise _wrong(
            node.value, "an op's kind starts with a capital letter, or stands in `backticks`"
        )
    if not isinstance(node, s.Op):
        raise _wrong(node, f"{what} goes before an op, as in: conv: y = Conv(x, w)")
    return node


def _assignment(node: s.Node) -> s.Node:
    if not isinstance(node, s.Keyword):
        return node
    target = s.Variable(replace(node.place, width=len(node.name)), node.name)
    return s.Assignment(node.place, target, node.value)


def _keywords(items: Sequence[s.Node]) -> list[s.Keyword]:
    keywords = [item for item in items if isinstance(item, s.Keyword)]
    for index, keyword in enumerate(keywords):
        if any(earlier.name == keyword.name for earlier in keywords[:index]):
            raise _wrong(keyword, f'"{keyword.name}" is given twice')
    return keywords


def _variables(nodes: Sequence[s.Node]) -> list[s.Variable]:
    for node in nodes:
        if not isinstance(node, s.Variable):
            help = "a variable starts with a small letter" if isinstance(node, s.Op) else None
            raise error("syntax", "expected the name of a blob", node.place, help)
    return [node for node in nodes if isinstance(node, s.Variable)]
