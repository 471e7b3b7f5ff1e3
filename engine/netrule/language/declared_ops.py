"""Signatures that a rule file declares for its author's own ops."""

from typing import Any

from netrule.errors import error, suggest
from netrule.graph.signatures import FORMATS, Signature, Signatures, Slot, make_signature
from netrule.language import syntax as s
from netrule.language.kinds import check_slot_order

_TYPES = ("bool", "int", "float", "str", "ints", "floats", "strs")
_TRAITS: dict[str, dict[str, Any]] = {
    "pure": {"purity": "pure"},
    "random": {"purity": "random"},
    "effect": {"purity": "effect"},
    "commutative": {"commutative": True},
    "keeps_shape": {"keeps_shape": True},
}


def to_signature(declaration: s.OpSignature, known: Signatures) -> Signature:
    name = declaration.name
    if name in known or any((format, name) in known.by_type for format in FORMATS):
        raise error("duplicate_name", f'"{name}" already has a signature', declaration.place)
    check_slot_order(declaration.inputs)
    check_slot_order(declaration.outputs)
    entry: dict[str, Any] = {
        "doc": declaration.doc,
        "inputs": [_slot(variable) for variable in declaration.inputs],
        "outputs": [_slot(variable) for variable in declaration.outputs],
        "weights": [variable.name for variable in declaration.inputs if variable.const],
        "args": {keyword.name: _argument(keyword.value) for keyword in declaration.arguments},
    }
    in_place = []
    in_onnx: dict[str, Any] = {}
    for trait in declaration.traits:
        match trait:
            case s.Variable(name=word) if word in _TRAITS:
                entry |= _TRAITS[word]
            case s.Call(name="in_place", arguments=[s.Variable() as read, s.Variable() as write]):
                in_place.append(
                    [_index(read, declaration.inputs), _index(write, declaration.outputs)]
                )
            case s.Call(name="domain", arguments=[s.Literal(value=str(domain))]):
                # At any version, and so also in a model that does not import it yet.
                in_onnx = {"domain": domain, "since": 0}
            case _:
                others = 'in_place(input, output) and domain("name")'
                choices = f"the traits are {', '.join(_TRAITS)}, {others}"
                help = suggest(trait.source, _TRAITS) or choices
                raise error("unknown_name", f'"{trait.source}" is not a trait', trait.place, help)
    spellings = {format: {"in_place": in_place} for format in FORMATS}
    spellings["onnx"] |= in_onnx
    return make_signature(name, entry | spellings)


def constant(node: s.Node) -> Any:
    """Return the value of a literal, or of a list of them."""
    if isinstance(node, s.ListOf):
        return [constant(item) for item in node.items]
    if not isinstance(node, s.Literal):
        raise error("not_constant", "expected a number, a text, true, false or a list", node.place)
    return node.value


def _slot(variable: s.Variable) -> str:
    return str(Slot(variable.name, variable.optional, variable.rest))


def _argument(node: s.Node) -> Any:
    if isinstance(node, s.Variable) and node.name in _TYPES:
        return {"type": node.name}
    default = constant(node)
    types = {type(item).__name__ + "s" for item in default} if isinstance(default, list) else None
    if default is None or (types is not None and (len(types) != 1 or not types <= set(_TYPES))):
        message = "the argument's type is not clear from this default"
        raise error("bad_signature", message, node.place, f"give a type: {', '.join(_TYPES)}")
    return {"type": types.pop(), "default": default} if types else default


def _index(variable: s.Variable, slots: Any) -> int:
    names = [slot.name for slot in slots]
    if variable.name not in names:
        message = f'"{variable.name}" is not one of {", ".join(names)}'
        raise error("unknown_name", message, variable.place, suggest(variable.name, names))
    return names.index(variable.name)
