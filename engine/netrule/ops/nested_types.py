"""Carry types into the nets of a control op, and out again."""

from collections.abc import Callable, Mapping
from functools import reduce

from netrule.graph.program import Op, Program
from netrule.graph.tensors import UNKNOWN, TensorType
from netrule.ops.dims import agree, either, total
from netrule.ops.families.control import bindings

_Run = Callable[[Program, bool], object]


def infer_nested(op: Op, types: list[TensorType], run: _Run, strict: bool) -> None:
    """Fill in `types` for the op's nets and what they write. `run(net, strict)` infers a net."""
    if op.kind in ("If", "While"):
        _branches(op, types, run)
        return
    for name, net in op.nets.items():
        if op.kind == "Do":
            _bound(op, net, types, run, strict)
        elif op.kind == "RecurrentNetwork" and name == "step_net":
            _steps(op, net, types, run, strict)
        else:
            run(net, False)


def _enter(net: Program, types: list[TensorType], outer: Mapping[str, TensorType]) -> None:
    for name, blob in net.inputs.items():
        types[blob] = outer.get(name, UNKNOWN)


def _branches(op: Op, types: list[TensorType], run: _Run) -> None:
    outer = {name: types[blob] for name, blob in op.captured.items()}
    # A loop may change the type of whatever it writes.
    varying = {name: UNKNOWN for net in op.nets.values() for name in net.final if op.kind != "If"}
    for net in op.nets.values():
        _enter(net, types, outer | varying)
        run(net, False)
    for name, blob in op.exported.items():
        found = [types[net.final[name]] for net in op.nets.values() if name in net.final]
        if not (op.kind == "If" and len(found) == 2) and name in outer:
            found.append(outer[name])
        types[blob] = reduce(either, found or [UNKNOWN])


def _bound(op: Op, net: Program, types: list[TensorType], run: _Run, strict: bool) -> None:
    """A Do binds some inner names to outer ones."""
    outer = bindings(op)
    values = {net.names[blob]: types[blob] for blob in op.inputs}
    _enter(net, types, {inner: values[name] for inner, name in outer.items() if name in values})
    run(net, strict)
    written = {name: types[net.final[inner]] for inner, name in outer.items() if inner in net.final}
    for blob in op.outputs:
        types[blob] = written.get(net.names[blob], UNKNOWN)


def _steps(op: Op, net: Program, types: list[TensorType], run: _Run, strict: bool) -> None:
    """Each step of a RecurrentNetwork sees a window of every linked sequence."""
    args, inputs = op.args, dict(enumerate(types[blob] for blob in op.inputs))
    steps, batch, *_ = *(inputs[0].shape or ()), None, None
    outer = {name: types[blob] for name, blob in op.captured.items()}
    outer |= {net.names[blob]: types[blob] for blob in op.inputs}
    outer |= dict.fromkeys(net.final, UNKNOWN)
    for name, index in zip(
        args["recurrent_states"], args["initial_recurrent_state_ids"], strict=False
    ):
        shape = inputs.get(index, UNKNOWN).shape or (None, None, None)
        if len(shape) > 1:
            agree(shape[-2], batch, f'the batch sizes of "{name}" and of the sequence')
        length = total([shape[0] if len(shape) == 3 else 1, steps])
        outer[name] = TensorType("float32", (length, batch, shape[-1]))

    linked = {args["timestep"]: TensorType("int32", (1,))}
    windows = args["link_window"] or (1,) * len(args["link_internal"])
    for inner, name, window in zip(
        args["link_internal"], args["link_external"], windows, strict=False
    ):
        dtype, sizes = outer.get(name, UNKNOWN)
        linked[inner] = TensorType(dtype, sizes and (window, *sizes[1:]))
    _enter(net, types, outer | linked)
    run(net, strict and isinstance(steps, int) and steps > 0)

    aliases = {}
    for source, name, offset in zip(
        args["alias_src"], args["alias_dst"], args["alias_offset"], strict=False
    ):
        dtype, sizes = outer.get(source, UNKNOWN)
        if sizes and (offset < 0 or isinstance(sizes[0], int)):
            length = -offset if offset < 0 else total([sizes[0], -offset])
        else:
            length = None
        aliases[name] = TensorType(dtype, sizes and (length, *sizes[1:]))
    for blob in (*op.outputs, *op.exported.values()):
        types[blob] = aliases.get(net.names[blob], UNKNOWN)
