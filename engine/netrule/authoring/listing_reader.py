"""Build a model from a listing. Python's parser reads it, and nothing of it is ever run."""

import ast
import math
import re
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from netrule.builder import NetBuilder
from netrule.errors import NetruleError, Place, error, suggest
from netrule.formats import wire
from netrule.formats.caffe2 import messages, text
from netrule.formats.caffe2.placement import write_placement
from netrule.formats.caffe2.stored import DTYPE_NUMBERS
from netrule.formats.onnx.tensors import NATIVE
from netrule.formats.protobuf import to_bytes
from netrule.graph.settings import Placement
from netrule.model import Model

if TYPE_CHECKING:
    from netrule.authoring.onnx_listing import OnnxNet

MAX_WEIGHT_ELEMENTS = 1 << 24

_BACKTICKS = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#.*|(`[^`\n]*`)""")
_TEXT_FIELD = re.compile(r"\s*(op|device_option|arg)\s*:?\s*\{|\s*(external_\w+|name|type)\s*:")
_SOURCE = re.compile(r"(`[^`]*`|\w+)\s*=\s*(input|weight)\(")
_OPSET = re.compile(r"^opset\((\d{1,3})\)[ \t]*$", re.MULTILINE)
_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf, "nan": math.nan}
_OPTIONS = {
    "input": ("shape", "dtype", "listed", "values"),
    "weight": ("shape", "dtype", "listed", "values", "positive", "fill", *Placement._fields),
    "device": Placement._fields,
}


def read_listing(source: str, path: str = "<listing>", first_line: int = 1) -> Model:
    """Return the model that a listing, or a text NetDef or ModelProto, spells.

    >>> read_listing("x = input([1, 3])\\ny = Relu(x)").outputs
    ['y']
    """
    lines = [*[""] * (first_line - 1), *_OPSET.sub("", source, 1).split("\n")]
    if source.lstrip().startswith("ir_version:"):
        from netrule.authoring.onnx_listing import read_text_model

        return read_text_model("\n".join(lines), path)
    if opset := _OPSET.search(source):
        return _read_onnx(lines, path, int(opset[1]))
    net = _Net()
    if not any(map(_TEXT_FIELD.match, lines)):
        _Reader(lines, path).read(net)
        return net.build(check=False)
    # A text NetDef holds no shapes and no weights, so lines of a listing may supply them.
    _Reader([line if _SOURCE.match(line) else "" for line in lines], path).read(net)
    fields = "\n".join("" if _SOURCE.match(line) else line for line in lines)
    net.take_from(text.parse(fields.encode(), path))
    return net.build(check=False)


def _read_onnx(lines: Sequence[str], path: str, opset: int) -> Model:
    from netrule.authoring.onnx_listing import OnnxNet

    if opset not in OnnxNet.OPSETS:
        raise error("bad_listing", f"there is no opset {opset}", path)
    _Reader(lines, path).read(net := OnnxNet(opset))
    return net.build()


class _Net(NetBuilder):
    """A builder for the odd nets that tests need too."""

    def nested(self) -> _Net:
        return _Net()

    def take_from(self, message: Any) -> None:
        self._net = message

    def unlist_last_input(self) -> None:
        self._net.external_input.pop()

    def place(self, placement: Placement) -> None:
        write_placement(self._net, placement)

    def filled_by(self, type: str, name: str, **args: Any) -> None:
        init = _Net()
        init.op(type, [], name, **args)
        self._net.external_input.append(to_bytes(name))
        self._fills.append(init._net.SerializeToString())

    def place_last_weight(self, placement: Placement) -> None:
        (op,) = messages.raw("NetDef").FromString(self._fills[-1]).op
        write_placement(op, placement)
        self._fills[-1] = wire.field(messages.OP_FIELD, op.SerializeToString())


class _Reader:
    def __init__(self, lines: Sequence[str], path: str) -> None:
        self._lines, self._path = lines, path
        self._quoted: dict[str, str] = {}
        self._nets: dict[str, _Net | OnnxNet] = {}

    def read(self, net: _Net | OnnxNet) -> None:
        source = _BACKTICKS.sub(self._stand_in, "\n".join(self._lines))
        try:
            with warnings.catch_warnings(action="ignore"):
                statements = ast.parse(source).body
        except SyntaxError as problem:
            place = self._place(problem.lineno or len(self._lines), problem.offset or 1)
            raise error("bad_listing", problem.msg, place, "a line is like: y = Relu(x)") from None
        except RecursionError, MemoryError:
            raise error("too_deep", "the listing nests too deeply", self._path) from None
        self._add(statements, net)

    def _stand_in(self, found: re.Match[str]) -> str:
        if not found[1]:
            return found[0]
        name = f"_q{len(self._quoted)}_".ljust(len(found[1]), "_")
        self._quoted[name] = found[1][1:-1]
        return name

    def _place(self, line: int, column: int, width: int = 1) -> Place:
        shown = self._lines[min(line, len(self._lines)) - 1]
        return Place(self._path, line, column, max(1, min(width, len(shown) - column + 1)), shown)

    def _wrong(self, node: Any, message: str, help: str | None = None) -> NetruleError:
        width = node.end_col_offset - node.col_offset
        return error(
            "bad_listing", message, self._place(node.lineno, node.col_offset + 1, width), help
        )

    def _add(self, statements: Sequence[ast.stmt], net: _Net | OnnxNet) -> None:
        for statement in statements:
            match statement:
                case ast.FunctionDef(name=name, body=body):
                    self._add(body, inner := net.nested())
                    self._nets[name] = inner
                case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Call() as call):
                    self._call(call, targets, net)
                case ast.Assign(targets=[target], value=ast.Call() as call):
                    self._call(call, [target], net)
                case ast.Expr(value=ast.Call() as call):
                    self._call(call, [], net)
                case ast.Pass():
                    pass
                case _:
                    raise self._wrong(statement, "this is no op", "a line is like: y = Relu(x)")

    def _call(self, call: ast.Call, targets: Sequence[ast.expr], net: _Net | OnnxNet) -> None:
        type, outputs = self._name(call.func), [self._name(target) for target in targets]
        args = {}
        for keyword in call.keywords:
            name = self._quoted.get(keyword.arg or "", keyword.arg)
            if name is None or name not in _OPTIONS.get(type, [name]):
                known = _OPTIONS.get(type, ())
                help = suggest(name or "", known) or f"it takes {', '.join(known) or 'names'}"
                raise self._wrong(keyword, f'{type} has no option "{name or "**"}"', help)
            args[name] = self._value(keyword.value)
        try:
            if type in ("input", "weight"):
                if len(outputs) != 1 or len(call.args) > 1:
                    raise self._wrong(call, f"the form is: x = {type}([1, 3])")
                shape = self._value(call.args[0]) if call.args else args.pop("shape", None)
                if isinstance(net, _Net):
                    _add_source(net, type, outputs[0], shape, args)
                else:
                    _add_onnx_source(net, type, outputs[0], shape, args)
            elif type == "output":
                net.output(*map(self._name, call.args))
            elif type == "device" and isinstance(net, _Net):
                net.place(Placement(**args))
            elif hint := type.islower() and suggest(type, ["output", *_OPTIONS]):
                raise self._wrong(call.func, f'there is no "{type}"', hint)
            else:
                net.op(type, [self._name(blob) for blob in call.args], outputs, **args)
        except (ValueError, TypeError, OverflowError, AttributeError) as problem:
            raise self._wrong(call, f"this {type} cannot be built: {problem}") from None
        except NetruleError as problem:
            here = self._wrong(call, "").diagnostics[0].place
            placed = (replace(d, place=d.place or here) for d in problem.diagnostics)
            raise NetruleError(*placed) from None

    def _name(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name):
            help = "each op has a line of its own, and an unusual name goes in `backticks`"
            raise self._wrong(node, "expected a name", help)
        return self._quoted.get(node.id, node.id)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() | str() | bytes() | None as value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._value(item) for item in items]
            case ast.Name(id=name) if name in self._nets or name in _WORDS:
                return self._nets.get(name) or _WORDS[name]
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() | ast.Name() as operand):
                if isinstance(number := self._value(operand), int | float):
                    return -number
        raise self._wrong(node, "expected a number, a text, a list, or a net defined above")


def _add_source(net: _Net, type: str, name: str, shape: Any, args: dict[str, Any]) -> None:
    dtype = args.get("dtype", "float32")
    if dtype not in DTYPE_NUMBERS:
        raise ValueError(f"the types are {', '.join(DTYPE_NUMBERS)}")
    sizes = shape if isinstance(shape, list) else [] if shape is None else [-1]
    if not all(isinstance(s, int) and s >= 0 for s in sizes if s is not None or type != "input"):
        raise ValueError("a shape is a list of sizes, as in [1, 3]")
    if type == "input":
        if "values" in args:
            raise ValueError("only an ONNX input has default values")
        net.input(name, shape, dtype)
    else:
        if "fill" in args:
            net.filled_by(args["fill"], name, shape=sizes)
        elif dtype in ("float16", "float64"):
            raise ValueError("a weight's floats are float32")
        else:
            net.weight(name, _weight_values(name, shape, dtype, args))
        net.place_last_weight(Placement(*map(args.get, Placement._fields)))
    if not args.get("listed", True):
        net.unlist_last_input()


def _add_onnx_source(net: OnnxNet, type: str, name: str, shape: Any, args: dict[str, Any]) -> None:
    dtype = args.get("dtype", "float32")
    if dtype not in NATIVE:
        raise ValueError(f"the types are {', '.join(sorted(NATIVE))}")
    if others := args.keys() - {"dtype", "values", "positive"}:
        raise ValueError(f'"{min(others)}" is only for Caffe2')
    if type == "input":
        net.input(name, shape, dtype)
    if type != "input" or "values" in args:
        net.weight(name, _weight_values(name, shape, dtype, args), dtype)


def _weight_values(name: str, shape: Any, dtype: str, args: dict[str, Any]) -> Any:
    if math.prod(shape or ()) > MAX_WEIGHT_ELEMENTS:
        raise ValueError(f"it may have at most {MAX_WEIGHT_ELEMENTS:,} elements")
    if "values" in args:
        values = np.array(args["values"], str if dtype == "string" else dtype)
        if shape is None:
            return values
        return np.full(shape, values) if values.ndim == 0 else values.reshape(shape)
    if shape is None or not dtype.startswith("float"):
        raise ValueError("give a shape for seeded floats, or else values=[...]")
    # Seeded by the name, so that editing one line of a case changes no other weight.
    random = np.random.default_rng(zlib.crc32(to_bytes(name)))
    sizes = random.uniform(0.5, 1.5, shape)
    return sizes if args.get("positive") else sizes * random.choice([-1, 1], shape)
