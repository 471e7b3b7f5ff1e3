"""The actions that leave the ops as they are: `set`, and `remove` of a blob."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netrule.graph.columns import NONE, ids, is_first, mask
from netrule.graph.graph import MAIN_NET, Form, Graph, Role
from netrule.graph.operands import with_operand_arguments
from netrule.graph.settings import Placement
from netrule.graph.tensors import Array
from netrule.language import syntax
from netrule.rewrite.matches import Matches
from netrule.rewrite.replacing import without_blobs

_FORMS = {"list": Form.LIST, "op": Form.OP}


def remove_blobs(matches: Matches, actions: Sequence[syntax.Remove]) -> tuple[Graph, Array]:
    graph, flow = matches.graph, matches.graph.flow
    columns = [matches.pairs(action.target.name) for action in actions]
    for pairs in columns:
        role = graph.blobs.role[pairs.id]
        is_inexact = matches.rule.declaration.inexact
        for wrong, text in (
            (np.isin(role, (Role.ACTIVATION, Role.CAPTURE)), "is no input or weight"),
            (flow.is_output[pairs.id], "is an output of the net"),
            (flow.read_count[pairs.id] > 0, "is read"),
            (
                (role != Role.WEIGHT) & (not is_inexact),
                "is an input, which only an inexact rule may remove",
            ),
        ):
            matches.refuse(pairs, wrong, matches.about("{} " + text))
    removed = np.concatenate([pairs.id[matches.allowed[pairs.match]] for pairs in columns])
    return (without_blobs(graph, removed) if len(removed) else graph), matches.allowed


def set_columns(matches: Matches, actions: Sequence[syntax.SetColumn]) -> tuple[Graph, Array]:
    values = {action: matches.values(matches.rule.leaves[action.value]) for action in actions}
    for action in actions:
        _check(matches, action, values[action])
    graph, applied = matches.graph, np.zeros(matches.count, bool)
    for action in actions:
        pairs = matches.pairs(action.target.name)
        pairs = pairs.where(matches.allowed[pairs.match])
        match, rows = pairs.where(is_first(pairs.id))
        chosen = [values[action][index] for index in match.tolist()]
        type = matches.rule.columns[action.target.name]
        if type == "port":
            old, new = graph.ports.form[rows], ids(_FORMS[form] for form in chosen)
            graph = replace(graph, ports=graph.ports.update(rows, form=new))
        elif action.column.name == "role":
            old, new = graph.blobs.role[rows], np.full(len(rows), Role.WEIGHT)
            graph = _frozen(graph, rows[old != new], matches.rule.name)
        else:
            graph, old, new = _with_placements(graph, type, rows, action.column.name, chosen)
        applied |= mask(matches.count, match[old != new])
    return (graph if applied.any() else matches.graph), applied


def _check(matches: Matches, action: syntax.SetColumn, values: list[Any]) -> None:
    graph, rows = matches.graph, matches.ids(action.target.name)
    type = matches.rule.columns[action.target.name]
    if type == "port":
        matches.refuse_matches(graph.ports.net[rows] != MAIN_NET, "the port is in a nested net")
        matches.refuse_matches([v not in _FORMS for v in values], 'a form is "list" or "op"')
    elif type == "blob":
        matches.refuse_matches(graph.blobs.placement[rows] == NONE, "the blob has no tensor")
    if action.column.name == "role":
        everyone = slice(None)
        matches.refuse_matches([v != "weight" for v in values], 'a role can only become "weight"')
        matches.refuse_matches(graph.blobs.net[rows] != MAIN_NET, "the blob is in a nested net")
        if not matches.rule.declaration.inexact:
            matches.refuse_matches(everyone, "only an inexact rule may take an input away")
        if graph.dialect.lists_weights:
            matches.refuse_matches(everyone, "this format lists its inputs and its weights alike")
    if action.column.name.startswith("device_"):
        wrong = [value is not None and not 0 <= value < 2**31 for value in values]
        matches.refuse_matches(wrong, f"the {action.column.name} is out of range")


def _frozen(graph: Graph, inputs: Array, rule: str) -> Graph:
    """Return the graph with inputs turned into weights, which keep their default values."""
    blobs = graph.blobs.update(inputs, role=Role.WEIGHT, evidence=f"frozen by {rule}")
    ports = graph.ports.take(graph.ports.is_output | ~np.isin(graph.ports.blob, inputs))
    return with_operand_arguments(replace(graph, blobs=blobs, ports=ports))


def _with_placements(
    graph: Graph, type: str, rows: Array, column: str, values: list[Any]
) -> tuple[Graph, Array, Array]:
    """Return the graph with one field of some placements set, and their ids before and after."""
    current = {
        "op": graph.ops.placement,
        "blob": graph.blobs.placement,
        "net": ids(net.placement for net in graph.nets),
    }[type]
    pool = {placement: index for index, placement in enumerate(graph.placements)}

    def changed(old: int, value: Any) -> int:
        placement = graph.placements[old]._replace(
            **{column: value or None if column == "engine" else value}
        )
        return pool.setdefault(
            placement.within(Placement()) if type == "blob" else placement, len(pool)
        )

    keys = list(zip(current[rows].tolist(), values, strict=True))
    results = {key: changed(*key) for key in dict.fromkeys(keys)}
    placements = current.copy()
    placements[rows] = ids(map(results.__getitem__, keys))
    graph = replace(graph, placements=list(pool))
    if type == "op":
        graph = replace(graph, ops=replace(graph.ops, placement=placements))
    elif type == "blob":
        graph = replace(graph, blobs=replace(graph.blobs, placement=placements))
    else:
        pairs = zip(graph.nets, placements.tolist(), strict=True)
        graph = replace(graph, nets=[net._replace(placement=placement) for net, placement in pairs])
    return graph, current[rows], placements[rows]
