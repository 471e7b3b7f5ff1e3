"""Ops that branch, loop and open a namespace.

A kernel of an op with nested nets takes the outer blobs by name and a function that runs a net on
some, and returns blobs by name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrule.graph.program import Op, Program
from netrule.graph.tensors import UNKNOWN, Array, TensorType, type_of
from netrule.ops.registry import Known, OpError, kernel, shape_rule

type Blobs = dict[str, Any]
type RunNet = Callable[[Program, Blobs], Blobs]

MAX_ITERATIONS = 100_000


@dataclass(frozen=True)
class Scope:
    """What the last `Do` left in a namespace. None before the first."""

    blobs: Mapping[str, Any] | None = None


def required_net(op: Op, argument: str) -> Program:
    if argument not in op.nets:
        raise OpError(f'it has no net in its argument "{argument}"')
    return op.nets[argument]


def names_of(net: Program, blobs: Sequence[int]) -> list[str]:
    return [net.names[blob] for blob in blobs]


def value_of(blobs: Blobs, name: str) -> Any:
    if name not in blobs:
        raise OpError(f'it reads "{name}", which has no value')
    return blobs[name]


def _holds(blobs: Blobs, name: str) -> bool:
    condition = value_of(blobs, name)
    if type_of(condition).dtype != "bool" or condition.size != 1:
        raise OpError(f'its condition "{name}" must be one bool, not {type_of(condition)}')
    return bool(condition.item())


@kernel("If")
def branch(op: Op, blobs: Blobs, run_net: RunNet) -> Blobs:
    then_net = required_net(op, "then_net")
    net = then_net if _holds(blobs, then_net.names[op.inputs[0]]) else op.nets.get("else_net")
    return blobs | run_net(net, blobs) if net else blobs


@kernel("While")
def loop(op: Op, blobs: Blobs, run_net: RunNet) -> Blobs:
    body, test = required_net(op, "loop_net"), op.nets.get("cond_net")
    condition = body.names[op.inputs[0]]
    for _ in range(MAX_ITERATIONS + 1):
        if test:
            blobs |= run_net(test, blobs)
        if not _holds(blobs, condition):
            return blobs
        blobs |= run_net(body, blobs)
    raise OpError(f'"{condition}" still holds after {MAX_ITERATIONS:,} iterations, the limit')


def bindings(op: Op) -> dict[str, str]:
    """Return the outer name of each inner name that a `Do` binds."""
    net = required_net(op, "net")
    outer = names_of(net, op.inputs[:-1] + op.outputs[:-1])
    inner, indices = op.args["inner_blobs"], op.args["outer_blobs_idx"]
    if net.names[op.inputs[-1]] != net.names[op.outputs[-1]]:
        raise OpError("its last input and its last output must be the same scope")
    if len(inner) != len(indices) or not all(0 <= index < len(outer) for index in indices):
        raise OpError(f"outer_blobs_idx must give each inner blob an index below {len(outer)}")
    bound = {name: outer[index] for name, index in zip(inner, indices, strict=True)}
    if len(bound) != len(inner) or sorted(bound.values()) != sorted(set(outer)):
        raise OpError("it must bind each of its inputs and outputs to one inner blob of its own")
    return bound


@kernel("Do")
def do(op: Op, blobs: Blobs, run_net: RunNet) -> Blobs:
    bound, net = bindings(op), op.nets["net"]
    scope_name = net.names[op.outputs[-1]]
    scope = blobs.get(scope_name, Scope())
    left = scope.blobs if op.args["reuse_workspace"] and isinstance(scope, Scope) else None
    inside = dict(left or {}) | {name: blobs[to] for name, to in bound.items() if to in blobs}
    inside |= run_net(net, inside)
    results = {to: inside.pop(name) for name, to in bound.items() if name in inside}
    return results | {scope_name: Scope(inside)}


@shape_rule("CreateScope")
def create_scope_type(op: Op) -> TensorType:
    return UNKNOWN


@kernel("CreateScope")
def create_scope(op: Op) -> Scope:
    return Scope()


@shape_rule("HasScope", "IsEmpty")
def truth_type(op: Op, x: Known) -> TensorType:
    return TensorType("bool", ())


@kernel("HasScope")
def has_scope(op: Op, scope: object) -> Array:
    if not isinstance(scope, Scope):
        raise OpError(f"its input must be a scope, not {type_of(scope)}")
    return np.array(scope.blobs is not None)


@kernel("IsEmpty")
def is_empty(op: Op, x: object) -> Array:
    if not isinstance(x, np.ndarray):
        raise OpError("its input must be a plain tensor")
    return np.array(x.size == 0)
