"""Check a rewrite's `let`, `require` and `into`, and choose the columns that they need."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from netrule.errors import Diagnostic, NetruleError, error, suggest
from netrule.graph.signatures import count_range
from netrule.language import syntax as s
from netrule.language import tensor_functions
from netrule.language.compiled import Build, CompiledRewrite
from netrule.language.kinds import argument_hint, resolve_kind
from netrule.language.query import QueryBuilder
from netrule.language.scope import Value, named
from netrule.language.value_types import FUNCTIONS, column_types, describe

_DEVICE = ("device_type", "device_id", "node_name")
SETTABLE = {
    "op": ("engine", *_DEVICE),
    "net": _DEVICE,
    "blob": (*_DEVICE, "role"),
    "port": ("form",),
}

_ARGUMENT_NOUNS = {
    "bool": "a condition",
    **dict.fromkeys(("int", "float", "number"), "a number"),
    **dict.fromkeys(("str", "dtype"), "a text"),
    **dict.fromkeys(("ints", "floats", "strs"), "a list"),
}


class RewriteCompiler:
    def __init__(self, declaration: s.Rewrite, builder: QueryBuilder) -> None:
        self.declaration, self.builder = declaration, builder
        self.columns: dict[str, Value] = {}
        self.leaves: dict[s.Node, str] = {}
        self.consumed: list[str] = []
        self.builds: list[Build] = []
        self.forwards: dict[str, str] = {}
        self.constants: dict[str, s.Node] = {}
        self.lets: set[str] = set()
        self.defined: set[str] = set()
        self.problems: list[Diagnostic] = []

    def compile(self) -> CompiledRewrite:
        declaration = self.declaration
        with self._noting_mistakes():
            self.builder.add_clauses(declaration.body.clauses)
        for step in declaration.steps:
            with self._noting_mistakes():
                self._step(step)
        families = {self._family(action) for action in declaration.actions}
        if len(families) > 1 or (families == {"rename"} and len(declaration.actions) > 1):
            message = (
                "a rewrite replaces ops, or removes blobs, or renames one blob, or sets columns"
            )
            self.problems.append(
                Diagnostic(
                    "mixed_actions",
                    message,
                    declaration.actions[1].place,
                    "write one rule for each",
                )
            )
        if families == {"replace"}:
            self._consume_matched_ops()
        for action in declaration.actions:
            with self._noting_mistakes():
                self._action(action)
        if self.problems:
            raise NetruleError(*self.problems)
        # Every id is selected, so that the author's tools can show a match whole.
        for name, value in self.builder.scope.variables.items():
            if value.type in ("op", "blob"):
                self.columns.setdefault(name, value)
        selected = [value.sql.label(named(name)) for name, value in self.columns.items()]
        return CompiledRewrite(
            declaration,
            self.builder.query(selected, declaration.place),
            {name: value.type for name, value in self.columns.items()},
            self.leaves,
            list(dict.fromkeys(self.consumed)),
            self.builds,
            self.forwards,
            self.constants,
        )

    @contextmanager
    def _noting_mistakes(self) -> Iterator[None]:
        try:
            yield
        except NetruleError as problem:
            self.problems += problem.diagnostics

    def _family(self, action: s.Node) -> str:
        if isinstance(action, s.Remove):
            target = self.builder.scope.find(action.target.name)
            return "remove blobs" if target and target.type == "blob" else "replace"
        if isinstance(action, s.RenameLike | s.RenameTo):
            return "rename"
        return "set" if isinstance(action, s.SetColumn) else "replace"

    def _consume_matched_ops(self) -> None:
        for number, pattern in enumerate(self.declaration.body.matched, 1):
            if isinstance(pattern, s.Op) and pattern in self.builder.pattern_ops:
                label = pattern.label.name if pattern.label else f"op {number}"
                self.columns[label] = self.builder.pattern_ops[pattern]
                self.consumed += [] if pattern.keep else [label]

    def _step(self, step: s.Assignment | s.Require) -> None:
        if isinstance(step, s.Require):
            self._computed(step.condition)
            return
        name = step.target.name
        taken = name in self.lets or self.builder.scope.find(name)
        try:
            self._computed(step.value)
        finally:
            self.lets.add(name)
        if taken:
            raise error("duplicate_name", f'"{name}" already has a value', step.target.place)

    def _action(self, action: s.Node) -> None:
        match action:
            case s.Op():
                self._build(action)
            case s.Assignment(target=target, value=s.Variable() as source) if (
                source.name not in self.lets
            ):
                if source.name in self.defined:
                    help = f'make "{target.name}" the output of that op'
                    raise error("wrong_type", f'"{source.name}" is built here', source.place, help)
                type = self.builder.value(source).type
                self.forwards[target.name] = self._variable(source, "blob", "blob[]")
                self._redefine(target, type)
            case s.Assignment(target=target, value=value):
                self._computed(value)
                self.constants[target.name] = value
                self._redefine(target, "blob")
            case s.Remove(target=target):
                self._variable(target, "op", "blob")
                self.consumed += [target.name] if self._family(action) == "replace" else []
            case s.Evaluate(target=target):
                self.consumed.append(self._variable(target, "op"))
            case s.RenameLike(target=target, source_blob=source):
                self._variable(target, "blob")
                self._variable(source, "blob")
            case s.RenameTo(target=target, name=name):
                self._variable(target, "blob")
                self._leaf(name, "str")
            case s.SetColumn(target=target, column=column, value=value):
                type = self.columns[self._variable(target, *SETTABLE)].type
                if column.name not in SETTABLE.get(type, [column.name]):
                    choices = f"these can: {', '.join(SETTABLE[type])}"
                    message = f'the "{column.name}" of {describe(type)} cannot be set'
                    raise error(
                        "unknown_name",
                        message,
                        column.place,
                        suggest(column.name, SETTABLE[type]) or choices,
                    )
                self._leaf(value, column_types("ops").get(column.name, "str"))
            case _:
                help = "build an op, assign a blob, or use remove, evaluate, rename or set"
                raise error("syntax", f'"{action.source}" is not an action', action.place, help)

    def _build(self, op: s.Op) -> None:
        if (len(op.kinds) != 1 and not op.like) or op.inputs is None or op.keep:
            raise error(
                "syntax", "an op to build has one kind and its inputs: y = Relu(x)", op.place
            )
        try:
            self._add_build(op, op.inputs)
        finally:
            self.defined |= {output.name for output in op.outputs}

    def _add_build(self, op: s.Op, given: Sequence[s.Node]) -> None:
        like = self._variable(op.like, "op") if op.like else None
        help: str | None
        if len(op.kinds) != 1:
            self._add_copy(op, [self._input(node) for node in given], like)
            return
        if op.kinds[0].name.startswith("onnx.") and not like:
            self._add_node(op, [self._input(node) for node in given])
            return
        kind = resolve_kind(op.kinds[0], self.builder.names.signatures)
        signature = kind.signature
        if signature is None:
            help = f'declare it: "signature y = {kind.name}(x)"'
            raise error("unknown_op", f"{kind.name} has no signature", op.kinds[0].place, help)
        inputs = [self._input(node) for node in given]
        varies = any(
            isinstance(i, str) and i in self.columns and self.columns[i].type == "blob[]"
            for i in inputs
        )
        for slots, count in ((signature.inputs, len(inputs)), (signature.outputs, len(op.outputs))):
            fewest, most = count_range(slots)
            if not fewest <= count <= most and not (varies and slots is signature.inputs):
                raise error("wrong_arity", f"the op is {kind.usage}", op.place)
        args, placement = {}, {}
        for keyword in op.keywords:
            if keyword.name in signature.args:
                _check_literal(keyword, signature.args[keyword.name].type)
                args[keyword.name] = keyword.value
            elif keyword.name in SETTABLE["op"]:
                placement[keyword.name] = keyword.value
            else:
                known = [*signature.args, *SETTABLE["op"]]
                help = argument_hint(keyword.name, [signature]) or suggest(keyword.name, known)
                message = f'{kind.name} has no argument "{keyword.name}"'
                raise error("unknown_name", message, keyword.place, help)
            self._computed(keyword.value)
        types = {name: signature.args[name].type for name in args}
        self.builds.append(
            Build(signature, kind.type, self._outputs(op), inputs, args, placement, like, types)
        )

    def _add_node(self, op: s.Op, inputs: list[str | s.Node]) -> None:
        """Build `onnx.Type(...)`: a standard node, with the attributes that ONNX gives it."""
        args = {keyword.name: keyword.value for keyword in op.keywords}
        for value in args.values():
            self._computed(value)
        signature, type = self.builder.names.signatures["Standard"], op.kinds[0].name[5:]
        types = dict.fromkeys(args, "attribute")
        self.builds.append(
            Build(signature, type, self._outputs(op), inputs, args, {}, None, types, True)
        )

    def _add_copy(self, op: s.Op, inputs: list[str | s.Node], like: str | None) -> None:
        """Build an op of the kind of `**other`. `A|B(...)` can set arguments that both have."""
        kinds = [resolve_kind(name, self.builder.names.signatures) for name in op.kinds]
        args, placement, types = {}, {}, {}
        for keyword in op.keywords:
            found = [k.signature.args.get(keyword.name) if k.signature else None for k in kinds]
            if keyword.name in SETTABLE["op"]:
                placement[keyword.name] = keyword.value
            elif found and found[0] and all(found):
                _check_literal(keyword, found[0].type)
                args[keyword.name], types[keyword.name] = keyword.value, found[0].type
            else:
                raise error("unknown_name", "to set an argument, name the op's kind", keyword.place)
            self._computed(keyword.value)
        outputs = self._outputs(op)
        self.builds.append(Build(None, None, outputs, inputs, args, placement, like, types))

    def _outputs(self, op: s.Op) -> list[str]:
        for output in op.outputs:
            matched = self.builder.scope.find(output.name)
            if output.rest and matched and output is op.outputs[-1]:
                self._redefine(output, "blob[]")
                continue
            if output.rest or output.optional:
                raise error("syntax", "a built op has a fixed number of outputs", output.place)
            is_known = (
                self.builder.scope.find(output.name) or output.name in self.defined | self.lets
            )
            if is_known and output.name != "_":
                self._redefine(output, "blob")
        return [output.name for output in op.outputs]

    def _input(self, node: s.Node) -> str | s.Node:
        if isinstance(node, s.Variable) and node.name in self.defined:
            return node.name
        if isinstance(node, s.Variable) and node.name not in self.lets:
            later = (a for a in self.declaration.actions if isinstance(a, s.Op))
            if any(output.name == node.name for action in later for output in action.outputs):
                message = f'"{node.name}" is read before the action that builds it'
                raise error(
                    "unbound_variable", message, node.place, "give the first value a new name"
                )
            if self.builder.value(node).type in ("blob", "blob[]"):
                return self._variable(node, "blob", "blob[]")
        self._computed(node)
        return node

    def _redefine(self, target: s.Variable, type: str) -> None:
        if target.name in self.defined | self.lets:
            raise error("duplicate_name", f'"{target.name}" is given a value twice', target.place)
        self.defined.add(target.name)
        self._variable(target, type)

    def _variable(self, variable: s.Variable, *types: str) -> str:
        value = self.builder.value(variable)
        if value.type not in (*types, "any"):
            wanted = " or ".join(dict.fromkeys(map(describe, types)))
            message = f'"{variable.name}" is {describe(value.type)}, not {wanted}'
            raise error("wrong_type", message, variable.place)
        self.columns[variable.name] = value
        return variable.name

    def _leaf(self, node: s.Node, type: str | None = None) -> None:
        value = self.builder.value(node)
        if type and value.type not in (type, "any"):
            message = f"expected {describe(type)}, not {describe(value.type)}"
            raise error("wrong_type", message, node.place)
        is_variable = isinstance(node, s.Variable | s.Attribute)
        label = self.leaves[node] = node.source if is_variable else f"value {len(self.leaves) + 1}"
        self.columns.setdefault(label, value)

    def _computed(self, node: s.Node) -> None:
        """Check an expression that NumPy evaluates, and select the parts that SQL supplies."""
        uses_let = any(isinstance(n, s.Variable) and n.name in self.lets for n in node.walk())
        match node:
            case s.Literal():
                pass
            case s.Variable(name=name) if name in self.defined:
                message = f'"{name}" is built here, so its value is not known'
                raise error("wrong_type", message, node.place)
            case s.Variable() if uses_let:
                pass
            case s.Variable(name=name) if (
                suggest(name, self.lets)
                and not self.builder.scope.find(name)
                and not self.builder.names.parameter(name, node.place.path)
            ):
                raise error(
                    "unbound_variable",
                    f'nothing binds "{name}"',
                    node.place,
                    suggest(name, self.lets),
                )
            case s.Attribute(owner=owner, name=name) if uses_let:
                if name not in tensor_functions.ATTRIBUTES:
                    help = suggest(name, tensor_functions.ATTRIBUTES)
                    raise error("unknown_name", f'a tensor has no "{name}"', node.name_place, help)
                self._computed(owner)
            case s.Operation(operator="index", operands=[s.Attribute(), s.Literal()]) if (
                not uses_let
            ):
                self._leaf(node)
            case s.Variable() | s.Attribute() | s.Aggregate():
                self._leaf(node)
            case s.Operation(operands=parts) | s.ListOf(items=parts):
                for part in parts:
                    self._computed(part)
            case s.Call():
                self._call(node)
            case s.Op():
                help = "give it an action of its own, as in: t = Conv(x, w), y = Relu(t)"
                raise error("syntax", "an op cannot stand inside an expression", node.place, help)
            case _:
                raise error("syntax", f'"{node.source}" cannot stand here', node.place)

    def _call(self, call: s.Call) -> None:
        function = tensor_functions.FUNCTIONS.get(call.name)
        if function is None:
            help = suggest(call.name, tensor_functions.FUNCTIONS)
            help = help or suggest(call.name, self.builder.names.signatures)
            if call.name in FUNCTIONS:
                help = f'work it out in "where", as in "where value = {call.name}(...)"'
            raise error(
                "unknown_name", f'there is no tensor function "{call.name}"', call.place, help
            )
        parameters = inspect.signature(function)
        try:
            parameters.bind(*call.arguments, **{keyword.name: keyword for keyword in call.keywords})
        except TypeError as problem:
            usage = f"{call.name}({', '.join(parameters.parameters)})"
            raise error("wrong_arity", f"{problem}", call.place, f"the form is {usage}") from None
        for argument in (*call.arguments, *(keyword.value for keyword in call.keywords)):
            self._computed(argument)


def _check_literal(keyword: s.Keyword, argument_type: str) -> None:
    """Refuse a value, written out, that an argument cannot have."""
    wanted, node = _ARGUMENT_NOUNS.get(argument_type), keyword.value
    if isinstance(node, s.Literal) and node.value is not None:
        found = describe(type(node.value).__name__)
    elif isinstance(node, s.ListOf):
        found = "a list"
    else:
        return
    if wanted and found != wanted:
        message = f'"{keyword.name}" takes {wanted.replace("a condition", "true or false")}'
        raise error("wrong_type", message, node.place)
