"""Normalise an ONNX node's attributes to the arguments of a kind, and spell them back.

A node has a kind only if a spelling accounts for every attribute that it has. Any other node of a
standard domain is of kind `Standard`, so a new attribute can never be ignored by mistake.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from netrule.formats.onnx import attributes, messages, tensors
from netrule.formats.onnx.external import ExternalData
from netrule.formats.onnx.nodes import check_is_standard, encoded_attributes
from netrule.formats.onnx.quirks import RANDOM_PREFIXES
from netrule.formats.protobuf import to_bytes, to_text
from netrule.formats.source import Source
from netrule.graph.settings import Settings, StoredArgument, Unspellable
from netrule.graph.signatures import (
    Argument,
    ArgumentSpelling,
    Signature,
    Signatures,
    Spelling,
    builtin_signatures,
    count_range,
)
from netrule.graph.tensors import Array, Quantized, Tensor, type_of

FORMAT = "onnx"
AS_THE_FILTER = -1
"""A size of a kernel that the node leaves to its filter, and that the file does not give."""
_MOST_SHARED = 4096
_STANDARD_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
_STORED_TYPES = {"bool": "int", "dtype": "int", "number": "float"}
_LITERAL_TYPES = {"value_int": "int64", "value_float": "float32"}
_LITERAL_TYPES |= {f"{name}s": dtype for name, dtype in _LITERAL_TYPES.items()}
_PYTHON_TYPES = {"int": int, "float": float, "str": str}


class Node(NamedTuple):
    """What `onnx.reference` needs to run an op, besides its inputs. It is in `args["node"]`."""

    type: str
    domain: str
    overload: str
    attributes: tuple[bytes, ...]
    dialect: OnnxDialect

    @property
    def is_call(self) -> bool:
        """Whether it calls one of the model's functions."""
        return (self.domain, self.type) in self.dialect.functions

    @property
    def is_standard(self) -> bool:
        """Whether it is of one of ONNX's own domains."""
        return self.domain in _STANDARD_DOMAINS


class _Misfit(Exception):
    """A spelling does not cover a node."""


class OnnxDialect:
    """ONNX at one model's opsets."""

    has_names = True
    reuses_names = False

    def __init__(
        self, header: Any, opsets: Mapping[str, int], signatures: Signatures, external: ExternalData
    ) -> None:
        self.header, self.opsets, self.external = header, opsets, external
        self._signatures = signatures
        self._known: dict[object, Settings] = {}
        self.lists_weights = header.ir_version < 4
        self.functions = {(to_text(f.domain), to_text(f.name)) for f in header.functions}

    def read(
        self,
        type: str,
        domain: str,
        encoded: Sequence[bytes],
        counts: tuple[int, int],
        overload: str = "",
        kernel: tuple[int, ...] = (),
    ) -> Settings:
        """Return the settings of a node with `counts` inputs and outputs.

        `kernel` is that of its filter, for when no attribute says.
        """
        stored = [attributes.decode(attribute) for attribute in encoded]
        by_name = {attribute.name: attribute for attribute in stored}
        node = Node(type, domain, overload, tuple(encoded), self)
        is_function = (domain, type) in self.functions
        for signature, spelling in self._signatures.all_by_type.get((FORMAT, type), ()):
            if self._applies(spelling) and spelling.domain in (domain, "*") and not is_function:
                try:
                    args = self._normalise(signature, spelling, by_name, counts, kernel)
                except _Misfit:
                    continue
                return Settings(
                    type, stored, args | {"node": node}, signature, spelling, domain=domain
                )
        own = {name: attribute.value for name, attribute in by_name.items()} | {"node": node}
        is_standard = domain in _STANDARD_DOMAINS and domain in self.opsets and not is_function
        general = self._signatures[_general_kind(type, stored)] if is_standard else None
        return Settings(type, stored, own, general, domain=domain)

    def read_shared(
        self,
        type: str,
        domain: str,
        encoded: tuple[bytes, ...],
        counts: tuple[int, int],
        overload: str,
    ) -> Settings:
        """As `read`, but models at the same opsets share the settings of an ordinary node."""
        key, common = (type, domain, encoded, counts, overload), self._common
        if common and (known := common._known.get(key)):
            return known
        settings = self.read(*key)
        # A tensor or a graph may lead back to the model's files, and a random op has a state.
        is_ordinary = all(a.value is not None for a in settings.stored) and not draws_at_random(
            type
        )
        if not (common and is_ordinary and attributes.are_short(encoded)):
            return settings
        if len(common._known) >= _MOST_SHARED:
            common._known.clear()
            _common_dialect.cache_clear()
        settings = replace(
            settings, args={**settings.args, "node": Node(*key[:2], overload, encoded, common)}
        )
        return common._known.setdefault(key, settings)

    @cached_property
    def _common(self) -> OnnxDialect | None:
        if self.functions or self._signatures is not builtin_signatures():
            return None
        return _common_dialect(self.header.ir_version, tuple(self.opsets.items()))

    def _applies(self, spelling: Spelling) -> bool:
        return (
            spelling.domain == "*"
            or spelling.since <= self.opsets.get(spelling.domain, 0) <= spelling.until
        )

    def _normalise(
        self,
        signature: Signature,
        spelling: Spelling,
        by_name: Mapping[str, StoredArgument],
        counts: tuple[int, int],
        kernel: tuple[int, ...],
    ) -> dict[str, Any]:
        (fewest, most), (fewest_outputs, most_outputs) = map(
            count_range, (signature.inputs, signature.outputs)
        )
        if not (
            max(fewest, spelling.min_inputs) <= counts[0] <= min(most, spelling.max_inputs)
            and fewest_outputs <= counts[1] <= min(most_outputs, spelling.max_outputs)
        ):
            raise _Misfit
        known = {spelt.name for spelt in spelling.args.values() if spelt.input is None}
        for name, attribute in by_name.items():
            if (
                name not in known
                and name not in spelling.ignores
                and spelling.tolerates.get(name, ...) != attribute.value
            ):
                raise _Misfit
        if not by_name.keys() >= known.intersection(spelling.requires):
            raise _Misfit
        args = {name: argument.default for name, argument in signature.args.items()}
        args |= {**spelling.defaults, **spelling.fixed}
        for name, spelt in spelling.args.items():
            if spelt.input is None and spelt.name in by_name:
                args[name] = self._read(signature.args[name], spelt, by_name[spelt.name])
        per_axis = {name: spelt for name, spelt in spelling.args.items() if spelt.fill is not None}
        ranks = [
            len(args[name]) // spelt.per_axis for name, spelt in per_axis.items() if args[name]
        ]
        axes = ranks[0] if ranks else len(kernel)
        for name, spelt in per_axis.items():
            if not axes:
                raise _Misfit
            if spelt.fill == AS_THE_FILTER and len(kernel) == axes:
                args[name] = args[name] or kernel
            args[name] = args[name] or (spelt.fill,) * axes * spelt.per_axis
        return args

    def _read(self, argument: Argument, spelt: ArgumentSpelling, found: StoredArgument) -> Any:
        if argument.type == "tensor" and found.value is not None:
            if (dtype := _LITERAL_TYPES.get(found.name)) is None or np.array(
                found.value
            ).dtype.kind not in "if":
                raise _Misfit
            return Tensor.holding(np.array(found.value, dtype))._replace(fill="Constant")
        if argument.type == "tensor":
            data = messages.shallow("AttributeProto").FromString(found.encoded).t
            if not data:
                raise _Misfit
            stored = tensors.initializer_in(data, self.external.model_name)
            return tensors.as_tensor(stored, self.external.locate, "Constant")
        if argument.type == "net":
            return None
        value = found.value
        if spelt.values:
            meanings = [meaning for meaning, encoding in spelt.values.items() if encoding == value]
            if not meanings:
                raise _Misfit
            return meanings[0] == "true" if argument.type == "bool" else meanings[0]
        stored_type = _STORED_TYPES.get(argument.type, argument.type)
        items = value if isinstance(value, tuple) else (value,)
        is_list = stored_type not in _PYTHON_TYPES
        wanted = _PYTHON_TYPES[stored_type[:-1] if is_list else stored_type]
        if is_list != isinstance(value, tuple) or not all(
            isinstance(item, wanted) for item in items
        ):
            raise _Misfit
        if argument.type == "dtype" and value not in tensors.DTYPES:
            raise _Misfit
        if argument.type == "dtype":
            return tensors.DTYPES[value]
        return bool(value) != spelt.negate if argument.type == "bool" else value

    def spell(
        self,
        signature: Signature,
        args: Mapping[str, Any],
        like: Settings | None,
        counts: tuple[int, int],
    ) -> tuple[Settings, int]:
        if (
            like
            and like.signature is signature
            and not args
            and "node" in like.args
            and not signature.args
        ):
            return like, counts[1]
        inherited = like.args if like and like.signature else {}
        wanted = {n: inherited[n] for n in signature.args if n in inherited} | dict(args)
        reason = f"opset {self.opsets.get('', 0)} has no {signature.kind}"
        spellings = [s for s in signature.spellings[FORMAT] if self._applies(s)]
        for spelling in sorted(spellings, key=lambda s: not (like and like.spelling is s)):
            try:
                return self._spell_as(signature, spelling, wanted, like, counts), counts[1]
            except Unspellable as problem:
                reason = str(problem)
        raise Unspellable(reason)

    def spell_node(self, type: str, given: Mapping[str, Any], counts: tuple[int, int]) -> Settings:
        encoded = encoded_attributes(type, self.opsets.get("", 0), given, counts)
        return self.read(type, "", encoded, counts)

    def _spell_as(
        self,
        signature: Signature,
        spelling: Spelling,
        wanted: Mapping[str, Any],
        like: Settings | None,
        counts: tuple[int, int],
    ) -> Settings:
        same = like if like and like.spelling is spelling else None
        type = same.type if same else spelling.types[0]
        if not (same or spelling.domain or signature.kind in builtin_signatures()):
            check_is_standard(type, self.opsets.get("", 0))
        kept = {attribute.name: attribute for attribute in same.stored} if same else {}
        plain = {name: argument.default for name, argument in signature.args.items()}
        plain |= {**spelling.defaults, **spelling.fixed}
        operands = {}
        for name, argument in signature.args.items():
            value, spelt = (
                wanted.get(name, spelling.fixed.get(name, argument.default)),
                spelling.args.get(name),
            )
            if spelt and spelt.input is not None:
                operands[name] = value
                if (
                    name in spelling.requires
                    and value == argument.default
                    and counts[0] <= spelt.input
                ):
                    raise Unspellable(f"ONNX's {type} needs {name}")
            elif value is None and plain[name] is not None:
                raise Unspellable(f"ONNX's {type} needs {name}")
            elif spelt is None:
                if value != plain[name]:
                    raise Unspellable(f"ONNX's {type} cannot have {name}={value!r}")
            elif value != (same.args if same else plain)[name] or (
                spelt.name in spelling.requires and not same
            ):
                kept.pop(spelt.name, None)
                if value is not None and not (
                    spelt.fill is not None and set(value) <= {spelt.fill}
                ):
                    kept[spelt.name] = _write(argument, spelt, value)
        domain = (same.domain if same else "") if spelling.domain == "*" else spelling.domain
        if spelling.domain == "*" and not domain:
            domain = next((d for d in self.opsets if d not in _STANDARD_DOMAINS), "")
        encoded = [attribute.encoded for attribute in kept.values()]
        kernel = same.kernel if same else ()
        if wanted.get("kernel") != kernel:
            kernel = (AS_THE_FILTER,) * len(kernel)
        try:
            args = self._normalise(signature, spelling, kept, counts, kernel)
        except _Misfit:
            raise Unspellable(
                f"ONNX's {type} cannot have these inputs, outputs and arguments"
            ) from None
        args |= operands | {"node": Node(type, domain, "", tuple(encoded), self)}
        return Settings(type, list(kept.values()), args, signature, spelling, domain=domain)

    def check_storable(self, value: Array | Quantized) -> None:
        if (dtype := type_of(value).dtype) not in tensors.NATIVE:
            raise Unspellable(f"netrule does not store a computed tensor of type {dtype}")


@lru_cache(32)
def _common_dialect(ir_version: int, opsets: tuple[tuple[str, int], ...]) -> OnnxDialect:
    """Return a dialect that belongs to no model."""
    imports = [{"domain": to_bytes(domain), "version": version} for domain, version in opsets]
    header = messages.raw("ModelProto")(ir_version=ir_version, opset_import=imports)
    return OnnxDialect(header, dict(opsets), builtin_signatures(), ExternalData(Source("", b"")))


def draws_at_random(type: str) -> bool:
    """Return whether standard ops of this type may do so."""
    return type.startswith(RANDOM_PREFIXES)


def _general_kind(type: str, stored: Sequence[StoredArgument]) -> str:
    if any(map(attributes.holds_graphs, stored)):
        return "StandardControl"
    return "StandardRandom" if draws_at_random(type) else "Standard"


def _write(argument: Argument, spelt: ArgumentSpelling, value: Any) -> StoredArgument:
    try:
        if spelt.values:
            encoding = spelt.values[str(value).lower() if argument.type == "bool" else value]
            return attributes.encode(spelt.name, encoding, type(encoding).__name__)
        if argument.type == "dtype":
            value = tensors.DTYPE_NUMBERS[value]
        elif argument.type == "bool":
            value = int(value != spelt.negate)
        return attributes.encode(spelt.name, value, _STORED_TYPES.get(argument.type, argument.type))
    except KeyError, ValueError:
        raise Unspellable(f'ONNX cannot store {value!r} as "{spelt.name}"') from None
