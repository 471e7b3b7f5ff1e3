"""Op signatures: each format-neutral kind, and how each format spells it.

They are read from `schema/ops/*.toml`; `schema/ops/README.md` gives the keys.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from netrule.resources import SCHEMA
from netrule.system.caching import cached

FORMATS = ("caffe2", "onnx")
_TYPE_OF_DEFAULT = {bool: "bool", int: "int", float: "float", str: "str"}


class Slot(NamedTuple):
    """A named input or output. `b?` may be absent, and `xs*` stands for any number."""

    name: str
    optional: bool = False
    variadic: bool = False

    @classmethod
    def parse(cls, text: str) -> Slot:
        return cls(text.rstrip("?*"), text.endswith("?"), text.endswith("*"))

    def __str__(self) -> str:
        return self.name + "?" * self.optional + "*" * self.variadic


class Argument(NamedTuple):
    """A normalised argument. Lists are tuples, and None is an absent value with no default."""

    type: str
    default: Any = None


@dataclass(frozen=True)
class ArgumentSpelling:
    """The names and encoding of one argument in one format."""

    name: str
    aliases: Sequence[str] = ()
    all: str | None = None
    each: Sequence[str] = ()
    fill: int | None = None
    per_axis: int = 1
    negate: bool = False
    values: Mapping[str, Any] | None = None
    input: int | None = None
    dtype: str = "int64"

    @property
    def names(self) -> list[str]:
        return [self.name, *self.aliases, *([self.all] if self.all else []), *self.each]


@dataclass(frozen=True, eq=False)
class Spelling:
    """The op types that mean one kind in one format."""

    types: Sequence[str]
    args: Mapping[str, ArgumentSpelling]
    in_place: Sequence[tuple[int, int]] = ()
    enforced: Sequence[tuple[int, int]] = ()
    fixed: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    forbids: Mapping[str, Sequence[int]] = field(default_factory=dict)
    takes_inputs: bool = True
    min_inputs: int = 0
    min_outputs: int = 0
    max_inputs: float = math.inf
    max_outputs: float = math.inf
    domain: str = ""
    since: int = 1
    until: float = math.inf
    requires: Sequence[str] = ()
    ignores: Sequence[str] = ()
    tolerates: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Signature:
    """One kind of op."""

    kind: str
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]
    args: Mapping[str, Argument]
    spellings: Mapping[str, Sequence[Spelling]]
    doc: str = ""
    purity: str = "pure"
    random_if: str | None = None
    cost: str | None = None
    commutative: bool = False
    keeps_shape: bool = False
    aliases: bool = False
    moves: bool = False
    measures: bool = False
    scatter_axis: int | None = None
    weights: Sequence[str] = ()
    weights_if: str | None = None
    fed: Sequence[str] = ()
    scratch: Sequence[str] = ()
    hidden: Sequence[str] = ()
    training_nets: Sequence[str] = ()
    scope: str = "shared"
    interface: str | None = None


def count_range(slots: Sequence[Slot]) -> tuple[int, float]:
    """Return the fewest and the most blobs that fill `slots`."""
    fewest = sum(not (slot.optional or slot.variadic) for slot in slots)
    return fewest, float("inf") if any(slot.variadic for slot in slots) else len(slots)


def slot_name(slots: Sequence[Slot], index: int) -> str:
    """Return the name of the slot that takes blob number `index`."""
    return slots[min(index, len(slots) - 1)].name


class Signatures(Mapping[str, Signature]):
    """Signatures by kind, and by a format's op type."""

    def __init__(self, signatures: Iterable[Signature]) -> None:
        self._by_kind = {signature.kind: signature for signature in signatures}
        self.all_by_type: dict[tuple[str, str], list[tuple[Signature, Spelling]]] = {}
        """An ONNX type may be several kinds, by its opset and its attributes."""
        for signature in self._by_kind.values():
            for format, spellings in signature.spellings.items():
                for spelling in spellings:
                    for type in spelling.types:
                        self.all_by_type.setdefault((format, type), []).append(
                            (signature, spelling)
                        )
        self.by_type = {key: candidates[0] for key, candidates in self.all_by_type.items()}

    def __getitem__(self, kind: str) -> Signature:
        return self._by_kind[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_kind)

    def __len__(self) -> int:
        return len(self._by_kind)


@cache
def builtin_signatures() -> Signatures:
    """Return the signatures in `schema/ops/`."""
    return cached(_read_signatures, "signatures")


def _read_signatures() -> Signatures:
    import tomllib

    entries: dict[str, Any] = {}
    for path in sorted((SCHEMA / "ops").glob("*.toml")):
        entries = _merged(entries, tomllib.loads(path.read_text(encoding="utf-8")))

    def inherit(kind: str) -> dict[str, Any]:
        entry = dict(entries[kind])
        for parent in reversed([*entry.pop("like", []), *entry.pop("also_like", [])]):
            # A spelling in ONNX is one kind's alone, unless it is a template's.
            shared = {k: v for k, v in inherit(parent).items() if k != "onnx" or parent[0] == "_"}
            entry = _merged(shared, entry)
        return entry

    kinds = (kind for kind in entries if not kind.startswith("_"))
    return Signatures(make_signature(kind, inherit(kind)) for kind in kinds)


def make_signature(kind: str, entry: Mapping[str, Any]) -> Signature:
    """Return the signature that an entry in the form of `schema/ops/` describes."""
    keys = dict(entry)
    args = {name: _argument(value) for name, value in keys.pop("args", {}).items()}
    spellings = {}
    for format in FORMATS:
        common = dict(keys.pop(format, {"types": []}))
        variants: list[dict[str, Any]] = [{}, *common.pop("variants", [])]
        spelt = (
            _spelling(kind, args if format == "caffe2" else (), _merged(common, variant))
            for variant in variants
        )
        spellings[format] = [spelling for spelling in spelt if spelling.types]
    inputs = [Slot.parse(text) for text in keys.pop("inputs", ["x"])]
    outputs = [Slot.parse(text) for text in keys.pop("outputs", ["y"])]
    return Signature(kind, inputs, outputs, args, spellings, **keys)


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if nested else value
        if value is False and key in ("args", "input"):
            del merged[key]  # TOML has no null, so this is how a variant drops one.
    return merged


def _argument(declared: Any) -> Argument:
    if not isinstance(declared, dict):
        return Argument(_TYPE_OF_DEFAULT[type(declared)], declared)
    return Argument(declared["type"], _frozen(declared.get("default")))


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _spelling(kind: str, args: Iterable[str], keys: dict[str, Any]) -> Spelling:
    declared = keys.pop("args", {})
    for key in ("fixed", "defaults", "tolerates"):
        keys[key] = {name: _frozen(value) for name, value in keys.get(key, {}).items()}
    spelt = {
        name: ArgumentSpelling(**{"name": name} | declared.get(name, {}))
        for name in (*args, *declared)
    }
    enforced = [(i, o) for i, o in keys.pop("enforced", [])]
    in_place = [(i, o) for i, o in keys.pop("in_place", [])] + enforced
    return Spelling(keys.pop("types", [kind]), spelt, in_place, enforced, **keys)
