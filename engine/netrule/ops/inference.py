"""Element types and shapes of a net's blobs, without running it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import Any

from netrule.errors import NetruleError, error
from netrule.graph.program import Op, Program
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import UNKNOWN, Array, TensorType, is_damage, type_of
from netrule.ops.dims import FLOATS, check_size, either
from netrule.ops.nested_types import infer_nested
from netrule.ops.registry import Invalid, Known, OpError, find_shape_rule, is_onnx
from netrule.ops.small_values import SOURCE_KINDS, is_small, propagate

_OMITTED = Known(None, None, lambda: None)  # type: ignore[arg-type, return-value]


def infer_op(op: Op, inputs: Sequence[Known]) -> tuple[TensorType, ...]:
    """Return the type of each output, or raise OpError if the op cannot take such inputs."""
    rule = find_shape_rule(op.kind)
    result = rule(op, *(_without_omitted(op, inputs) if is_onnx(op) else inputs)) if rule else ()
    types = ((result,) if isinstance(result, TensorType) else tuple(result))[: len(op.outputs)]
    for type in types:
        if type.shape:
            check_size(type.shape)
    return types + (UNKNOWN,) * (len(op.outputs) - len(types))


def _without_omitted(op: Op, inputs: Sequence[Known]) -> Iterator[Known | None]:
    slots = builtin_signatures()[op.kind or ""].inputs
    for index, x in enumerate(inputs):
        is_omitted = x.dtype is None and x.value and x.value() is None
        yield None if is_omitted and index < len(slots) and slots[index].optional else x


def known_value(value: Array | None) -> Known | None:
    """Return what a shape rule sees of a kernel's input."""
    return None if value is None else Known(*type_of(value), value.view)


def sized_by_values(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Make a kernel whose shapes depend on its inputs' values check those by its shape rule."""

    @wraps(kernel)
    def checked(op: Op, *values: Array) -> Any:
        infer_op(op, [known_value(value) or _OMITTED for value in values])
        return kernel(op, *values)

    return checked


def with_symbolic_batch(declared: Mapping[int, TensorType]) -> dict[int, TensorType]:
    """Return input types, each with a symbol of its own for its leading size.

    The leading size of a vector is a batch too; a scalar has none.
    """
    types = {}
    for count, (blob, (dtype, shape)) in enumerate(declared.items(), 1):
        symbol = "N" if count == 1 else f"N{count}"
        types[blob] = TensorType(dtype, shape and (symbol, *shape[1:]))
    return types


def infer(
    program: Program,
    given: Mapping[int, TensorType],
    strict: bool = False,
    failures: dict[int, str] | None = None,
) -> list[TensorType]:
    """Return the type of every blob by id, for inputs of the `given` types.

    An op that cannot take its inputs gives unknown types, or if `strict` an error. A nested net
    is strict only where it is sure to run. `failures` gets the reason, by the op's first output.
    """
    fed = set(program.inputs.values())
    start = {blob: tensor.type for blob, tensor in program.tensors.items() if blob not in fed}
    start |= given
    carried = {blob: last for blob, last in program.carried.items() if blob not in given}
    # A later run starts from what this one leaves. Widen once to cover that, then give up.
    for widen in (either, lambda first, last: UNKNOWN, None):
        try:
            inference = _Inference(program, start, given, follows_floats=False)
            types = inference.run(program, strict)
        except _FloatsNeeded:
            inference = _Inference(program, start, given, follows_floats=True)
            types = inference.run(program, strict)
        if widen is None or all(either(types[b], types[c]) == types[b] for b, c in carried.items()):
            break
        start |= {blob: widen(types[blob], types[last]) for blob, last in carried.items()}
    if failures is not None:
        failures |= inference.failures
    return types


class _FloatsNeeded(Exception):
    """A shape depends on computed floats. Few do, so they are not computed at first."""


def _not_followed() -> Array:
    raise _FloatsNeeded


class _Inference:
    def __init__(
        self,
        program: Program,
        start: Mapping[int, TensorType],
        given: Mapping[int, TensorType],
        follows_floats: bool,
    ) -> None:
        self.given, self.follows_floats = given, follows_floats
        self.types = [UNKNOWN] * len(program.names)
        for blob, type in start.items():
            self.types[blob] = type
        self.valued: dict[int, Known] = {}
        self.values_read = 0
        self.failures: dict[int, str] = {}
        self.memo: dict[tuple[Any, ...], tuple[TensorType, ...]] = {}
        for blob in program.constants.difference(given):
            tensor = program.tensors[blob]
            if tensor.load and is_small(tensor.type):
                self.valued[blob] = Known(*tensor.type, self._counted(tensor.load))

    def _counted(self, load: Callable[[], Any]) -> Callable[[], Array]:
        def read() -> Any:
            self.values_read += 1
            return load()

        return read

    def run(self, program: Program, strict: bool) -> list[TensorType]:
        types, valued = self.types, self.valued
        for op in program.ops:
            try:
                results = self._results(op)
                for blob, type in zip(op.outputs, results, strict=True):
                    types[blob] = self.given.get(blob, type)
                if op.nets:
                    infer_nested(op, types, self.run, strict)
                    continue
            except OpError as cause:
                if strict and (isinstance(cause, Invalid) or not is_onnx(op)):
                    raise error("bad_shape", f"{op}: {cause}", program.path) from cause
                self.failures |= dict.fromkeys(op.outputs[:1], str(cause))
                continue
            except NetruleError as problem:
                if strict or not is_damage(problem):
                    raise
                continue
            if op.kind in SOURCE_KINDS or all(map(valued.__contains__, op.inputs)):
                self._follow_values(op, results)
        return types

    def _follow_values(self, op: Op, results: Sequence[TensorType]) -> None:
        if not self.follows_floats and len(results) == 1 and results[0].dtype in FLOATS:
            if is_small(results[0]):
                self.valued[op.outputs[0]] = Known(*results[0], _not_followed)
            return
        for blob, known in propagate(op, self._known(op), results):
            self.valued[blob] = known._replace(value=known.value and self._counted(known.value))

    def _known(self, op: Op) -> list[Known]:
        return [self.valued.get(blob) or Known(*self.types[blob]) for blob in op.inputs]

    def _results(self, op: Op) -> tuple[TensorType, ...]:
        key: list[Any] = [op.kind, id(op.args), len(op.outputs)]
        shareable = not op.nets
        for blob in op.inputs:
            key.append(self.types[blob])
            if known := self.valued.get(blob):
                key.append(True)
                shareable = shareable and known.sizes is None
        if shareable and (results := self.memo.get(tuple(key))) is not None:
            return results
        read_before = self.values_read
        results = infer_op(op, self._known(op))
        if shareable and self.values_read == read_before:
            self.memo[tuple(key)] = results
        return results
