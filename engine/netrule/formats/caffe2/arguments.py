"""Normalise a Caffe2 op's arguments to those of its kind, and spell them back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from netrule.formats.caffe2 import fills, stored
from netrule.formats.caffe2.net_file import VALUES, NetFile
from netrule.formats.caffe2.storage import GIVEN, QUANTIZED_PREFIX
from netrule.graph.settings import Settings, StoredArgument, Unspellable
from netrule.graph.signatures import (
    Argument,
    ArgumentSpelling,
    Signature,
    Signatures,
    Spelling,
    count_range,
)
from netrule.graph.tensors import Array, Quantized
from netrule.text.plurals import counted

FORMAT = "caffe2"

# Caffe2 refuses a scalar in the wrong field, and reads a list in the wrong field as empty.
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "bool": (int,),
    "int": (int,),
    "float": (float,),
    "number": (int, float),
    "str": (str,),
    "dtype": (int, str),
}
_DTYPE_NAMES = {"float": "float32", "double": "float64", "byte": "uint8"}
_SCALAR_SPELLING_AXES = 2


class _Misfit(Exception):
    """An op does not fit the signature of its type."""


def read_settings(
    file: NetFile,
    signatures: Signatures,
    type: str,
    encoded: Sequence[bytes],
    counts: tuple[int, int],
    engine_rounds: bool = False,
) -> Settings:
    """Return the settings of an op with `counts` inputs and outputs; opaque if it does not fit."""
    arguments = [stored.decode(argument) for argument in encoded]
    by_name = {argument.name: argument for argument in arguments}
    problem = None
    if known := signatures.by_type.get((FORMAT, type)):
        try:
            _check_counts(*known, counts)
            if engine_rounds and not type.startswith(QUANTIZED_PREFIX):
                raise _Misfit("its engine computes in fewer bits than the plain op")
            if any(by_name[argument.name] != argument for argument in arguments):
                raise _Misfit("it gives one argument two different values")
            args = _normalise(*known, by_name)
            if type in GIVEN:
                form = fills.read_form(file, type, by_name, flat=counts[0] > 0)
                args["values"] = form.tensor(
                    by_name["values"].encoded if "values" in by_name else VALUES
                )
            signature, spelling = known
            set_flags = (
                name for name in spelling.forbids if name in by_name and by_name[name].value
            )
            return Settings(type, arguments, args, signature, _narrowed(spelling, *set_flags))
        except _Misfit as misfit:
            problem = str(misfit)
    own = {name: argument.value for name, argument in by_name.items()}
    return Settings(type, arguments, own, problem=problem)


@cache
def _narrowed(spelling: Spelling, *set_flags: str) -> Spelling:
    """Return the spelling without the in-place pairs that these stored arguments forbid."""
    forbidden = {tuple(spelling.forbids[name]) for name in set_flags}
    allowed = [pair for pair in spelling.in_place if pair not in forbidden]
    return replace(spelling, in_place=allowed) if forbidden else spelling


def _check_counts(signature: Signature, spelling: Spelling, counts: tuple[int, int]) -> None:
    sides = (
        ("input", signature.inputs if spelling.takes_inputs else (), spelling.min_inputs),
        ("output", signature.outputs, spelling.min_outputs),
    )
    for (noun, slots, demanded), count in zip(sides, counts, strict=True):
        fewest, most = count_range(slots)
        fewest = max(fewest, demanded)
        most = min(most, spelling.max_inputs) if noun == "input" else most
        if not fewest <= count <= most:
            bound = "" if fewest == most else "at least " if count < fewest else "at most "
            limit = fewest if count < fewest else most
            raise _Misfit(f"it takes {bound}{counted(int(limit), noun)}, and has {count}")


def _normalise(
    signature: Signature, spelling: Spelling, by_name: Mapping[str, StoredArgument]
) -> dict[str, Any]:
    args: dict[str, Any] = {}
    for name, argument in signature.args.items():
        value = spelling.fixed.get(name)
        if value is None and argument.type not in ("tensor", "net"):
            value = _read(argument, spelling.args[name], by_name)
        args[name] = spelling.defaults.get(name, argument.default) if value is None else value
    for name, spelt in spelling.args.items():
        if spelt.fill is not None and not args[name]:
            axes = len(args.get("kernel") or ()) or _SCALAR_SPELLING_AXES
            args[name] = (spelt.fill,) * axes * spelt.per_axis
    return args


def _read(
    argument: Argument, spelt: ArgumentSpelling, by_name: Mapping[str, StoredArgument]
) -> Any:
    value = _read_named(argument, spelt, by_name)
    # As in Caffe2, `all` pads or cuts the list to two axes, and a complete `each` extends it.
    if spelt.all and spelt.all in by_name:
        length = _SCALAR_SPELLING_AXES * spelt.per_axis
        return (*(value or ()), *[_scalar(by_name[spelt.all], "int")] * length)[:length]
    if spelt.each and all(name in by_name for name in spelt.each):
        return (*(value or ()), *(_scalar(by_name[name], "int") for name in spelt.each))
    return value


def _read_named(
    argument: Argument, spelt: ArgumentSpelling, by_name: Mapping[str, StoredArgument]
) -> Any:
    found = next((by_name[name] for name in (spelt.name, *spelt.aliases) if name in by_name), None)
    if found is None:
        return None
    if argument.type not in _PYTHON_TYPES:
        items = found.value if isinstance(found.value, tuple) else ()
        return tuple(item for item in items if isinstance(item, _PYTHON_TYPES[argument.type[:-1]]))
    if spelt.values:
        given = found.value.upper() if isinstance(found.value, str) else found.value
        for value, encoding in spelt.values.items():
            if given == (encoding.upper() if isinstance(encoding, str) else encoding):
                return value
        choices = ", ".join(map(str, spelt.values.values()))
        raise _Misfit(f'its argument "{found.name}" is {found.value!r}, not one of {choices}')
    value = _scalar(found, argument.type)
    if argument.type == "dtype":
        return _dtype(found)
    return bool(value) != spelt.negate if argument.type == "bool" else value


def _scalar(found: StoredArgument, type: str) -> Any:
    if not isinstance(found.value, _PYTHON_TYPES[type]):
        raise _Misfit(f'its argument "{found.name}" must be of type {type}, not {found.value!r}')
    return found.value


def _dtype(found: StoredArgument) -> str:
    name = str(found.value).lower()
    dtype = stored.DTYPES.get(found.value) or _DTYPE_NAMES.get(name, name)
    if dtype not in stored.DTYPE_NUMBERS:
        raise _Misfit(f'its argument "{found.name}" is {found.value!r}, which is no element type')
    return dtype


class Caffe2Dialect:
    """Spells the kinds that rules build as Caffe2 ops."""

    has_names = reuses_names = lists_weights = True

    def __init__(self, file: NetFile, signatures: Signatures) -> None:
        self._file = file
        self._signatures = signatures

    def spell(
        self,
        signature: Signature,
        args: Mapping[str, Any],
        like: Settings | None,
        counts: tuple[int, int],
    ) -> tuple[Settings, int]:
        same = like if like and like.signature is signature else None
        inherited = like.args if like and like.signature else {}
        wanted = {name: inherited[name] for name in signature.args if name in inherited} | dict(
            args
        )
        candidates = [same.spelling] if same and same.spelling else []
        for spelling in [*candidates, *signature.spellings[FORMAT]]:
            if all(wanted.get(name, value) == value for name, value in spelling.fixed.items()):
                break
        else:
            raise Unspellable(f"Caffe2 has no op for this {signature.kind}")

        same = same if same and same.spelling is spelling else None
        kept = list(same.stored) if same else []
        current = same.args if same else _normalise(signature, spelling, {})
        for name, value in wanted.items():
            if value != current[name] and name not in spelling.fixed:
                spelt = spelling.args[name]
                kept = [argument for argument in kept if argument.name not in spelt.names]
                kept += _write(signature.args[name], spelt, value)
        type = same.type if same else spelling.types[0]
        counts = counts[0], max(counts[1], spelling.min_outputs)
        encoded = [argument.encoded for argument in kept]
        settings = read_settings(self._file, self._signatures, type, encoded, counts)
        if settings.problem:
            raise Unspellable(f"Caffe2's {type} cannot be this op: {settings.problem}")
        return settings, counts[1]

    def check_storable(self, value: Array | Quantized) -> None:
        fills.check_storable(value)


def _write(argument: Argument, spelt: ArgumentSpelling, value: Any) -> list[StoredArgument]:
    if value is None:
        return []
    try:
        if argument.type in ("tensor", "net"):
            raise ValueError
        if spelt.values:
            value = spelt.values[value]
        elif argument.type == "dtype":
            value = stored.DTYPE_NUMBERS[value]
        elif argument.type == "bool":
            value = value != spelt.negate
        return [stored.encode(spelt.name, value)]
    except KeyError, ValueError:
        raise Unspellable(f'Caffe2 cannot store {value!r} as "{spelt.name}"') from None
