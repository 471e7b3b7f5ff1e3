"""What an op's name in a rule stands for."""

from __future__ import annotations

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
    own = f'for an op of your own, declare "signature y = {name.name}(x)"'
    help = suggest(name.name, signatures) or own
    raise error("unknown_op", f'there is no op "{name.name}"', name.place, help)
