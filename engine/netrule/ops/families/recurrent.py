"""Recurrent nets, and the cells that their step nets use."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType, type_of
from netrule.ops.families.control import Blobs, RunNet, Scope, names_of, required_net, value_of
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.sizes import Sizes, flat, floats


@kernel("RecurrentNetwork")
def recurrent_network(op: Op, blobs: Blobs, run_net: RunNet) -> Blobs:
    """Each step sees a window of every linked sequence, and what it writes there is kept."""
    net = required_net(op, "step_net")
    inputs = names_of(net, op.inputs)
    steps, batch = _tensor(blobs, inputs[0], range(2, 65)).shape[:2]
    sequences = {}
    for state, index in _rows(op, "recurrent_states", "initial_recurrent_state_ids"):
        if not 0 <= index < len(inputs):
            raise OpError(f'"{state}" starts from input {index}, and there are {len(inputs)}')
        sequences[state] = _states(_tensor(blobs, inputs[index], range(1, 4)), steps, batch, state)

    windows = op.args["link_window"] or (1,) * len(op.args["link_offset"])
    links = list(_rows(op, "link_internal", "link_external", "link_offset", windows))
    for inner, outer, offset, window in links:
        if outer not in sequences:
            sequence = _tensor(blobs, outer, range(1, 65))
            sequences[outer] = sequence.copy() if inner in net.final else sequence
        if offset < 0 or window < 1 or offset + window + steps - 1 > len(sequences[outer]):
            raise OpError(f'its link "{inner}" reaches outside "{outer}" within {steps} steps')
    written = [link for link in links if link[0] in net.final]
    shared = [name for name in net.final if name in op.exported]

    for t in range(steps):
        views = {name: sequences[of][t + at : t + at + size] for name, of, at, size in links}
        results = run_net(net, blobs | views | {op.args["timestep"]: np.array([t], np.int32)})
        for name, outer, *_ in written:
            view, result = views[name], value_of(results, name)
            if getattr(result, "dtype", None) != view.dtype or result.size != view.size:
                raise OpError(f'"{name}" is {type_of(result)}, but "{outer}" holds {type_of(view)}')
            view[...] = result.reshape(view.shape)
        blobs |= {name: results[name] for name in shared if name in results}

    for source, name, offset in _rows(op, "alias_src", "alias_dst", "alias_offset"):
        sequence = (
            sequences[source] if source in sequences else _tensor(blobs, source, range(1, 65))
        )
        if abs(offset) > len(sequence):
            raise OpError(f'"{name}" starts at step {offset} of the {len(sequence)} in "{source}"')
        blobs[name] = sequence[offset:]
    # The last output is where training keeps each step's blobs.
    return {net.names[op.outputs[-1]]: Scope()} | blobs


def _rows(op: Op, *columns: str | Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """Return the rows of a table that is stored as one list argument per column."""
    lists = [op.args[column] if isinstance(column, str) else column for column in columns]
    if len(set(map(len, lists))) > 1:
        raise OpError(f"{columns[0]} and the arguments that go with it differ in length")
    return zip(*lists, strict=True)


def _tensor(blobs: Blobs, name: str, ranks: range) -> Array:
    value = value_of(blobs, name)
    if not isinstance(value, np.ndarray) or value.ndim not in ranks:
        raise OpError(f'"{name}" cannot be a sequence or a state, since it is {type_of(value)}')
    return value


def _states(initial: Array, steps: int, batch: int, name: str) -> Array:
    """Return the initial states, followed by room for those of each step."""
    if initial.dtype != np.float32 or (initial.ndim > 1 and initial.shape[-2] != batch):
        raise OpError(f'"{name}" must start as float32 for a batch of {batch}: {type_of(initial)}')
    given = len(initial) if initial.ndim == 3 else 1
    states = np.zeros((given + steps, batch, initial.shape[-1]), np.float32)
    states[:given] = initial
    return states


def _cell_type(op: Op, state: Known, gates: Known, count: int, timing: Sequence[Known]) -> Sizes:
    sizes = Sizes()
    sizes.check("state", state, 1, "batch", "size")
    sizes.check("gates", gates, 1, "batch", sizes.times("size", count))
    if len(timing) < 1 + op.args["sequence_lengths"]:
        raise OpError("it takes the sequence lengths and then the time step")
    if op.args["sequence_lengths"]:
        sizes.check("lengths", flat(timing[0]), "batch", dtype="int32")
    sizes.check("timestep", flat(timing[op.args["sequence_lengths"]]), 1, dtype="int32")
    return sizes


def _next_states(
    op: Op, new: Sequence[Array], old: Sequence[Array], timing: Sequence[Array]
) -> tuple[Array, ...]:
    """A sequence that has ended keeps its state, or drops it."""
    ended = np.flatnonzero(timing[0] <= timing[1].item()) if op.args["sequence_lengths"] else ()
    if len(ended):
        for state, before in zip(new, old, strict=True):
            state[0, ended] = 0 if op.args["drop_states"] else before[0, ended]
    return tuple(new)


def _sigmoid(x: Array) -> Array:
    y: Array = np.tanh(x * 0.5) * 0.5 + 0.5
    return y


@shape_rule("LSTMUnit")
def lstm_types(
    op: Op, hidden: Known, cell: Known, gates: Known, *timing: Known
) -> tuple[TensorType, TensorType]:
    sizes = _cell_type(op, cell, gates, 4, timing)
    sizes.check("hidden", hidden, 1, "batch", "size")
    return (floats(1, sizes["batch"], sizes["size"]),) * 2


@kernel("LSTMUnit")
def lstm(op: Op, hidden: Array, cell: Array, gates: Array, *timing: Array) -> tuple[Array, ...]:
    gates = gates.reshape(cell.shape[1], 4, cell.shape[2]).transpose(1, 0, 2).copy()
    gates[1] += op.args["forget_bias"]
    admit, forget, emit = _sigmoid(gates[:3])
    new_cell = forget * cell + admit * np.tanh(gates[3])
    return _next_states(op, (emit * np.tanh(new_cell), new_cell), (hidden, cell), timing)


@shape_rule("GRUUnit")
def gru_type(op: Op, hidden: Known, gates: Known, *timing: Known) -> TensorType:
    sizes = _cell_type(op, hidden, gates, 3, timing)
    return floats(1, sizes["batch"], sizes["size"])


@kernel("GRUUnit")
def gru(op: Op, hidden: Array, gates: Array, *timing: Array) -> Array:
    size = hidden.shape[2]
    keep, update = _sigmoid(gates[..., size : 2 * size]), np.tanh(gates[..., 2 * size :])
    return _next_states(op, [hidden * keep + update * (1 - keep)], [hidden], timing)[0]
