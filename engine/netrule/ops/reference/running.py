"""Run one ONNX op on `onnx.reference`, as a model of a single node. Importing this is slow."""

import warnings
from collections.abc import Hashable, Sequence
from copy import deepcopy
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx
import onnx.inliner
from onnx.reference import ReferenceEvaluator

from netrule.errors import NetruleError
from netrule.formats.onnx import messages
from netrule.formats.onnx.arguments import Node, OnnxDialect, draws_at_random
from netrule.formats.onnx.model_file import domain_of
from netrule.formats.onnx.nested import within
from netrule.graph.program import Op
from netrule.graph.tensors import type_of
from netrule.ops.dims import check_size
from netrule.ops.onnx.nodes import answer, form_of, kept_answer
from netrule.ops.onnx.values import OMITTED_VALUE, UNKNOWN_VALUE, Value, is_small, value_of
from netrule.ops.reference.table import corrected_ops
from netrule.ops.registry import OpError

_LONGEST_CAUSE = 300
_evaluators: WeakKeyDictionary[OnnxDialect, dict[Hashable, ReferenceEvaluator]]
_evaluators = WeakKeyDictionary()


def run(op: Op, values: Sequence[Any]) -> tuple[Any, ...]:
    """Return the op's results. `values` has its inputs, then the values of `op.captured`."""
    node: Node = op.args["node"]
    if not (op.nets or node.is_call):
        _check_sizes(node, len(op.outputs), values)
    # No subgraph has names with a NUL, so these clash with none.
    inputs = [f"\0in{i}" * (value is not None) for i, value in enumerate(values[: len(op.inputs)])]
    outputs = [f"\0out{i}" for i in range(len(op.outputs))]
    feeds = {n: deepcopy(v) for n, v in zip([*inputs, *op.captured], values, strict=True) if n}
    known, key = _evaluators.setdefault(node.dialect, {}), (*node[:-1], *inputs, *outputs, op.seed)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            if key not in known:
                known[key] = _evaluator(_model(node, inputs, outputs, op.seed))
            results = known[key].run(outputs, feeds)
    except NetruleError, MemoryError:
        raise
    except Exception as problem:
        raise OpError(f"onnx.reference cannot run it: {_cause(problem)}") from None
    return tuple(np.asarray(r) if isinstance(r, np.generic) else r for r in results)


def _check_sizes(node: Node, count: int, values: Sequence[Any]) -> None:
    """The reference would allocate whatever an attribute or a small input claims."""
    form = form_of(node)
    for result in (kept_answer if form.is_kept else answer)(form, count, *map(_seen, values))[0]:
        check_size(result.shape or ())


def _seen(value: Any) -> Value:
    if not isinstance(value, np.ndarray):
        return OMITTED_VALUE if value is None else UNKNOWN_VALUE
    type = type_of(value)
    may_be_sizes = type.dtype in ("int64", "float32") and value.ndim < 2 and is_small(type)
    return value_of(*type, tuple(value.ravel().tolist()) if may_be_sizes else None)


def _evaluator(model: onnx.ModelProto) -> ReferenceEvaluator:
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    return ReferenceEvaluator(model, new_ops=corrected_ops(opsets.get("", 0)))


def _model(node: Node, inputs: list[str], outputs: list[str], seed: int | None) -> onnx.ModelProto:
    header = onnx.ModelProto.FromString(node.dialect.header.SerializeToString())
    model = onnx.ModelProto(ir_version=header.ir_version, opset_import=header.opset_import)
    model.graph.node.add(
        op_type=node.type,
        domain=node.domain,
        overload=node.overload,
        input=inputs,
        output=outputs,
        attribute=map(onnx.AttributeProto.FromString, node.attributes),
    )
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    if functions := _called(model.graph, {_id(f): f for f in header.functions}, (), {}):
        # The evaluator knows no overloads, and neither it nor the inliner applies defaults.
        model.functions.extend(functions.values())
        for call in within(model, "NodeProto"):
            if function := functions.get(_id(call)):
                given = {attribute.name for attribute in call.attribute}
                call.attribute.extend(a for a in function.attribute_proto if a.name not in given)
        model = onnx.inliner.inline_local_functions(model)
    for imported in within(model, "OperatorSetIdProto"):
        imported.domain = domain_of(imported.domain)
    for part in within(model, "NodeProto"):
        part.domain = domain_of(part.domain)
        needs_seed = draws_at_random(part.op_type) and all(a.name != "seed" for a in part.attribute)
        if seed is not None and needs_seed:
            number = seed if part.op_type == "Dropout" else float(seed)
            part.attribute.append(onnx.helper.make_attribute("seed", number))
    for tensor in within(model, "TensorProto"):
        if tensor.data_location == tensor.EXTERNAL:
            stored = messages.raw("TensorProto").FromString(tensor.SerializeToString())
            tensor.raw_data = bytes(node.dialect.external.locate(stored).read())
            tensor.data_location = tensor.DEFAULT
    return model


def _id(part: onnx.NodeProto | onnx.FunctionProto) -> Hashable:
    return (
        part.domain,
        part.op_type if isinstance(part, onnx.NodeProto) else part.name,
        part.overload,
    )


def _called(
    body: Any,
    functions: dict[Hashable, onnx.FunctionProto],
    callers: tuple[Hashable, ...],
    found: dict[Hashable, onnx.FunctionProto],
) -> dict[Hashable, onnx.FunctionProto]:
    """Add the functions that `body` needs to `found`, each after those that it calls."""
    for id in map(_id, within(body, "NodeProto")):
        if id in callers:
            raise ValueError(f'the function "{functions[id].name}" calls itself')
        if id in functions and id not in found:
            _called(functions[id], functions, (*callers, id), found)
            found[id] = functions[id]
    return found


def _cause(problem: BaseException) -> str:
    while problem.__cause__:
        problem = problem.__cause__
    line = str(problem).strip().partition("\n")[0].replace("\\x00", "").replace("\0", "")
    return line[:_LONGEST_CAUSE] or type(problem).__name__
