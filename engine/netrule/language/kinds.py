"""What an op's name in a rule stands for."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from netrule.errors import error, suggest
from netrule.graph.signatures import FORMATS, Signature, Signatures
from netrule.language import syntax


class Kind(NamedTuple):
    name: str
    signature: Signature | None
    type: str | None = None
    """One format's op type, where the name was qualified."""

    @property
    def usage(self) -> str:
        if self.signature is None:
            return self.name
        inputs, outputs = (
            ", ".join(map(str, s)) for s in (self.signature.inputs, self.signature.outputs)
        )
        return f"{f'({outputs})' if ',' in outputs else outputs} = {self.name}({inputs})".replace(
            "*", "..."
        )


def check_slot_order(blobs: Sequence[syntax.Variable]) -> None:
    for before, after in pairwise(blobs):
        if before.rest or (before.optional and not (after.optional or after.rest)):
            raise error("syntax", 'blobs with "?" come last, and then one with "..."', before.place)


def argument_hint(name: str, signatures: Iterable[Signature]) -> str | None:
    """Name the argument that a format spells as `name`."""
    for signature in signatures:
        for spelling in (each for spelt in signature.spellings.values() for each in spelt):
            for argument, spelt in spelling.args.items():
                if name in spelt.names:
                    opposite = ", with the opposite value" * spelt.negate
                    return f'that is a file\'s spelling; in a rule it is "{argument}"{opposite}'
    return None


def resolve_kind(name: syntax.Variable, signatures: Signatures) -> Kind:
    """Resolve a kind, such as BatchNorm, or one format's op type, such as caffe2.SpatialBN."""
    format, _, type = name.name.partition(".")
    if type and format in FORMATS:
        signature, _ = signatures.by_type.get((format, type), (None, None))
        return Kind(signature.kind if signature else type, signature, type)
    if name.name in signatures:
        return Kind(name.name, signatures[name.name])
    for (format, type), (signature, _) in signatures.by_type.items():
        if type == name.name:
            help = f"write its kind, {signature.kind}, or {format}.{type} for that spelling alone"
            raise error("unknown_op", f'"{type}" is a spelling, not a kind', name.place, help)
    if name.name in ("True", "False", "None", "NULL", "AND", "OR", "NOT"):
        help = f'write "{name.name.lower().replace("null", "none")}"'
        raise error("unknown_op", f'"{name.name}" is not a keyword', name.place, help)
    own = f'for an op of your own, declare "signature y = {name.name}(x)"'
    own = "a variable starts with a small letter" if len(name.name) == 1 else own
    help = (len(name.name) > 1 and suggest(name.name, signatures)) or own
    raise error("unknown_op", f'there is no op "{name.name}"', name.place, help)
