"""Refuse `x.dtype == "double"` and its like, which would quietly never hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netrule.errors import error, suggest
from netrule.graph.signatures import Signature, Signatures
from netrule.language import syntax as s
from netrule.language.kinds import resolve_kind
from netrule.language.scope import Value
from netrule.resources import schema_file

_FILE = "vocabularies.toml"
_KINDS = ("<the kinds of op>",)


@dataclass(frozen=True, eq=False)
class StoredValue(Value):
    """A column or an argument."""

    vocabulary: Sequence[str] = ()
    """The texts that it can be, if they are few."""


def of_column(table: str, column: str) -> Sequence[str]:
    """Return the texts that a column can hold, or none if it can hold any."""
    if (table, column) == ("ops", "kind"):
        return _KINDS
    entries = schema_file(_FILE).values()
    return next((e["texts"] for e in entries if f"{table}.{column}" in e["columns"]), ())


def of_argument(name: str, signatures: Iterable[Signature]) -> Sequence[str]:
    """Return the same for an argument of an op that is of one of some kinds."""
    texts = []
    for signature in (each for each in signatures if name in each.args):
        if signature.args[name].type == "dtype":
            return of_column("blobs", "dtype")
        spellings = [each for spelt in signature.spellings.values() for each in spelt]
        stored = [spelling.args[name].values for spelling in spellings if name in spelling.args]
        if signature.args[name].type != "str" or not (stored and all(stored)):
            return ()
        texts += [signature.args[name].default, *(t for values in stored for t in values or ())]
        texts += [{**each.defaults, **each.fixed}.get(name) for each in spellings]
    return [text for text in dict.fromkeys(texts) if text is not None]


def check_texts(node: s.Node, other: Value, signatures: Signatures) -> None:
    """`node` is compared with `other`."""
    vocabulary = other.vocabulary if isinstance(other, StoredValue) else ()
    for item in node.items if isinstance(node, s.ListOf) else [node]:
        if not (vocabulary and isinstance(item, s.Literal) and isinstance(text := item.value, str)):
            continue
        if vocabulary is _KINDS:
            resolve_kind(s.Variable(item.place, text), signatures)
        elif text not in vocabulary:
            meant = schema_file(_FILE)["element_types"]["known_as"].get(text.lower())
            help = suggest(meant if meant in vocabulary else text, vocabulary)
            help = help or f"it is one of {', '.join(vocabulary)}"
            message = f'this is compared with a value that is never "{text}"'
            raise error("unknown_value", message, item.place, help)
