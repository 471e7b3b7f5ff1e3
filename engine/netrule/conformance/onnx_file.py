"""The faults of an ONNX file that lie in no one node or tensor.

A `malformed` file has no clear meaning. A `nonstandard` one has, and some runtimes load it, but
ONNX's checker refuses it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from netrule.conformance.misfit import Misfit, ops_by_use, wrong_counts
from netrule.conformance.onnx_checker import refusal, too_new_a_type
from netrule.conformance.schemas import facts
from netrule.formats import wire
from netrule.formats.onnx import messages
from netrule.formats.onnx.facts import OnnxFacts
from netrule.formats.onnx.model_file import GraphFile, domain_of
from netrule.formats.onnx.quirks import EXTRA_RESULTS
from netrule.formats.onnx.tensors import DTYPES
from netrule.formats.protobuf import to_text
from netrule.graph.columns import NONE
from netrule.graph.graph import MAIN_NET, Graph, Role

_FUNCTIONS_SINCE = 8


def file_misfits(graph: Graph) -> Iterator[Misfit]:
    assert isinstance(graph.facts, OnnxFacts)
    header = graph.facts.file.header
    found = list(_header(header))
    if header.functions and header.ir_version >= _FUNCTIONS_SINCE and not found:
        found += (*_functions(header), *_calls(graph, header))
    for net, file in enumerate(graph.facts.nets):
        found += _graph(file, _title(graph, net), header.ir_version)
    found += _interface(graph.facts.file.graph.header, header.ir_version)
    found += _texts(graph, graph.facts)
    if len(graph.nets) > 1:
        found += (*_scopes(graph), *_result_counts(graph))
    yield from dict.fromkeys(found)


def _title(graph: Graph, net: int) -> str:
    if net == MAIN_NET:
        return "the graph"
    return f"the {graph.nets[net].argument} of {graph.describe_op(graph.nets[net].owner)}"


def _repeated(names: Iterable[bytes]) -> list[str]:
    return [to_text(name) for name, count in Counter(names).items() if count > 1]


def _header(header: Any) -> Iterator[Misfit]:
    version, newest = header.ir_version, facts("onnx")["ir_version"]
    if version <= 0:
        yield Misfit("malformed", "it states no valid IR version")
    elif version > newest:
        yield Misfit("nonstandard", f"its IR version is {version}, and the newest is {newest}")
    if version >= 3 and not header.opset_import:
        yield Misfit("malformed", "it imports no opset")
    elif 0 < version < 3 and header.opset_import:
        yield Misfit("nonstandard", f"it imports opsets, which IR version {version} does not have")
    for entry in header.opset_import:
        if not 0 <= entry.version < 2**31:
            yield Misfit("malformed", f"it imports the opset {entry.version}")
    for key in _repeated(entry.key for entry in header.metadata_props):
        yield Misfit("nonstandard", f'its metadata has the key "{key}" more than once')


def _functions(header: Any) -> Iterator[Misfit]:
    empty = messages.raw("GraphProto")(name=b"empty").SerializeToString()
    encoded = header.SerializeToString() + wire.field(messages.GRAPH_FIELD, empty)
    if reason := refusal("ModelProto", encoded, header.ir_version):
        yield Misfit("malformed", f"one of its functions is faulty: {reason}")


def _calls(graph: Graph, header: Any) -> Iterator[Misfit]:
    """A call may leave out inputs and outputs, but not have more than any overload."""
    most: dict[tuple[str, str], tuple[int, int]] = {}
    for function in header.functions:
        name = to_text(function.name), domain_of(to_text(function.domain))
        inputs, outputs = most.get(name, (0, 0))
        most[name] = max(inputs, len(function.input)), max(outputs, len(function.output))
    for (index, *counts), ops in ops_by_use(graph).items():
        settings = graph.settings[index]
        # A standard op comes before a function of the same name.
        if (limits := most.get((settings.type, settings.domain))) and settings.domain:
            schema = {"inputs": (0, limits[0]), "outputs": (0, limits[1])}
            yield from (m._replace(op=op) for m in wrong_counts(schema, *counts) for op in ops)


def _graph(file: GraphFile, title: str, ir_version: int) -> Iterator[Misfit]:
    header = file.header
    inputs = [info.name for info in header.input]
    if not header.name:
        yield Misfit("nonstandard", f"{title} has no name")
    if len({*inputs}) < len(inputs):
        for name in _repeated(inputs):
            yield Misfit("malformed", f'{title} lists the input "{name}" more than once')
    if 0 < ir_version <= 3 and (
        unlisted := {s.name for s in file.initializers} - {*map(to_text, inputs)}
    ):
        name = min(unlisted)
        detail = f'in IR version {ir_version}, an initializer such as "{name}" must be an input too'
        yield Misfit("nonstandard", detail)
    infos = (*header.input, *header.output, *header.value_info)
    for number in sorted({info.type.tensor_type.elem_type for info in infos} - {0}):
        if number not in DTYPES:
            yield Misfit("malformed", f"{title} states the element type {number}, which is none")
        yield from too_new_a_type(DTYPES.get(number), ir_version)


def _interface(header: Any, ir_version: int) -> Iterator[Misfit]:
    # Runtimes infer the type of an output, and cannot do without that of an input.
    for noun, untyped in (("input", "malformed"), ("output", "nonstandard")):
        for info in getattr(header, noun):
            tensor, what = info.type.tensor_type, f'the {noun} "{to_text(info.name)}"'
            if not info.type.HasField("tensor_type") and info.type.ByteSize():
                if reason := refusal("ValueInfoProto", info, ir_version):
                    yield Misfit("nonstandard", f"the type of {what} is faulty: {reason}")
            elif not tensor.elem_type:
                yield Misfit(untyped, f"{what} has no type")
            elif not tensor.HasField("shape"):
                yield Misfit("nonstandard", f"{what} has no shape, not even a rank")


def _texts(graph: Graph, file: OnnxFacts) -> Iterator[Misfit]:
    header = file.file.header
    stored = [header.producer_name, header.producer_version, header.domain, header.doc_string]
    stored += [text for entry in header.metadata_props for text in (entry.key, entry.value)]
    stored += [text for net in file.nets for text in (net.header.name, net.header.doc_string)]
    try:
        b" ".join(stored).decode()
        " ".join([*graph.names, *graph.ops.name.tolist()]).encode()
    except UnicodeError:
        yield Misfit("nonstandard", "it has names or descriptions that are not UTF-8")


def _scopes(graph: Graph) -> Iterator[Misfit]:
    """A nested graph may not write a name that it can see, nor return an outer value as it is."""
    blobs, ports, written_at = graph.blobs, graph.ports, graph.flow.written_at
    rows = np.flatnonzero(blobs.alive & ~blobs.omitted & (blobs.role != Role.CAPTURE))
    keys = list(zip(blobs.net[rows].tolist(), blobs.name[rows].tolist(), strict=True))
    since = dict(zip(keys, written_at[rows].tolist(), strict=True))
    for (net, name), position in since.items():
        inner = net
        while position != NONE and inner != MAIN_NET:
            owner = graph.nets[inner].owner
            inner = int(graph.ops.net[owner])
            if since.get((inner, name), np.inf) < graph.ops.position[owner]:
                detail = f'writes "{graph.names[name]}", which an outer graph has defined'
                yield Misfit("malformed", f"{_title(graph, net)} {detail}")
    for blob in ports.blob[ports.is_output & (blobs.role[ports.blob] == Role.CAPTURE)].tolist():
        detail = f'returns "{graph.blob_name(blob)}", which is not its own'
        yield Misfit("malformed", f"{_title(graph, blobs.net[blob])} {detail}")


def _result_counts(graph: Graph) -> Iterator[Misfit]:
    counts = np.bincount(graph.ports.net[graph.ports.is_output], minlength=len(graph.nets))
    for net, count in zip(graph.nets[1:], counts[1:].tolist(), strict=True):
        settings = graph.settings[graph.ops.settings[net.owner]]
        if not settings.domain and settings.type in EXTRA_RESULTS:
            wanted = len(graph.flow.outputs[net.owner]) + EXTRA_RESULTS[settings.type]
            if count != wanted:
                detail = f"gets {count} results from its {net.argument}, and needs {wanted}"
                yield Misfit("arity", detail, net.owner)
