"""What lies deep inside messages: tensors, graphs and the names that those use."""

from collections.abc import Iterator, Mapping
from typing import Any

from netrule.formats.protobuf import to_text


def within(message: Any, type: str) -> Iterator[Any]:
    """Yield each message of a type at any depth, from `message` itself on. They can be edited."""
    if message.DESCRIPTOR.name == type:
        yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from within(item, type)


def defined_names(graph: Any) -> set[bytes]:
    """Return the names that a GraphProto itself gives values."""
    stored = (*graph.input, *graph.initializer, *(s.values for s in graph.sparse_initializer))
    written = (name for node in graph.node for name in node.output)
    return {*(item.name for item in stored), *written} - {b""}


def used_names(message: Any) -> set[str]:
    """Return every name in the graphs within a message."""
    names: set[bytes] = set()
    for graph in within(message, "GraphProto"):
        names |= defined_names(graph)
        names.update(info.name for info in (*graph.output, *graph.value_info))
        names.update(name for node in graph.node for name in node.input)
    return set(map(to_text, names - {b""}))


def rename_locals(node: Any, names: Mapping[bytes, bytes]) -> None:
    """Rename the values that a node's subgraphs define. Their reads of outer ones stay."""
    for outer in within(node, "GraphProto"):
        own = {name: names[name] for name in defined_names(outer) & names.keys()}
        for graph in within(outer, "GraphProto") if own else ():
            infos = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
            for item in (*infos, *(sparse.values for sparse in graph.sparse_initializer)):
                item.name = own.get(item.name, item.name)
            for inner in graph.node:
                for side in (inner.input, inner.output):
                    side[:] = [own.get(name, name) for name in side]
