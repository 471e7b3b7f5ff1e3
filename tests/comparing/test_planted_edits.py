"""Disguise a random net, plant one edit in it, and expect the diff to be that edit alone."""

import copy
import random
from collections import Counter

import numpy as np
import pytest
from onnx import helper, numpy_helper

import netrule
from support.random_graphs import draw_graph
from support.random_nets import draw_case

SEEDS = range(40)


def counted_changes(before, after):
    changes = netrule.diff(before, after, run=False).changes
    return Counter((change.action, change.subject) for change in changes)


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def disguised_onnx(model, seed):
    """Give every value another name, and the nodes another valid order."""
    model, rng = copy.deepcopy(model), random.Random(seed)
    names = {"": ""}

    def renamed(name):
        return names.setdefault(name, f"n{rng.getrandbits(40)}")

    for graph in graphs(model.graph):
        for item in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            item.name = renamed(item.name)
        for node in graph.node:
            node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
    ranks, ranked = {}, []
    for node in model.graph.node:
        inner = [g for a in node.attribute if a.HasField("g") for g in graphs(a.g)]
        reads = [*node.input, *(name for g in inner for n in g.node for name in n.input)]
        rank = max((ranks.get(name, 0) for name in reads), default=0) + rng.uniform(0.01, 5)
        ranks |= dict.fromkeys(filter(None, node.output), rank)
        ranked.append((rank, copy.deepcopy(node)))
    del model.graph.node[:]
    model.graph.node.extend(node for _, node in sorted(ranked, key=lambda pair: pair[0]))
    return netrule.load(model)


def disguised_caffe2(model, net=None):
    net, init = net or model.to_proto(), model.init_proto()

    def rename(net):
        for names in (net.external_input, net.external_output):
            names[:] = [f"{name[::-1]}_new" for name in names]
        for op in net.op:
            for names in (op.input, op.output):
                names[:] = [f"{name[::-1]}_new" for name in names]
            for argument in op.arg:
                if argument.HasField("n"):
                    rename(argument.n)

    rename(net)
    rename(init)
    types = model.graph.declared
    return netrule.load(net, init, inputs={f"{n[::-1]}_new": types.get(n) for n in model.inputs})


@pytest.mark.parametrize("seed", SEEDS)
def test_onnx_names_and_order_are_no_difference(seed):
    model, _ = draw_graph(seed)
    difference = netrule.diff(netrule.load(model), disguised_onnx(model, seed), run=seed < 10)
    assert not difference, str(difference)
    assert difference.renamed


@pytest.mark.parametrize("seed", SEEDS)
def test_onnx_inserted_op(seed):
    model, _ = draw_graph(seed)
    edited, rng = copy.deepcopy(model), random.Random(seed)
    nodes = edited.graph.node
    at = rng.choice([i for i, node in enumerate(nodes) if node.op_type != "Constant"])
    name, nodes[at].output[0] = nodes[at].output[0], "planted"
    nodes.insert(at + 1, helper.make_node("Identity", ["planted"], [name]))
    before, after = netrule.load(model), disguised_onnx(edited, seed)
    changes, back = counted_changes(before, after), counted_changes(after, before)
    assert (changes, back) == ({("added", "op"): 1}, {("removed", "op"): 1})


@pytest.mark.parametrize("seed", SEEDS)
def test_onnx_fine_tuned_weights(seed):
    model, _ = draw_graph(seed)
    edited, rng = copy.deepcopy(model), random.Random(seed)
    floats = [t for t in edited.graph.initializer if t.data_type == 1 and np.prod(t.dims) > 1]
    read = {name for g in graphs(edited.graph) for node in g.node for name in node.input}
    floats = [tensor for tensor in floats if tensor.name in read]
    tuned = rng.sample(floats, rng.randint(len(floats) > 0, len(floats)))
    for tensor in tuned:
        value = numpy_helper.to_array(tensor) + np.float32(rng.uniform(1, 2))
        tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))
    changes = netrule.diff(netrule.load(model), disguised_onnx(edited, seed), run=False).changes
    assert sorted((c.action, c.subject, c.before.name) for c in changes) == sorted(
        ("changed", "weight", tensor.name) for tensor in tuned
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_caffe2_names_and_in_placing_are_no_difference(seed):
    model = draw_case(seed).model
    for pack in ("in_place", "share_memory", "declare_export"):
        difference = netrule.diff(model, model.optimize(pack, verify=False), run=False)
        assert not difference, f"{pack}\n{difference}"
    difference = netrule.diff(model, disguised_caffe2(model), run=seed < 10)
    assert not difference, str(difference)


@pytest.mark.parametrize("seed", SEEDS)
def test_caffe2_inserted_op(seed):
    model, rng = draw_case(seed).model, random.Random(seed)
    net = model.to_proto()
    if places := [i for i, op in enumerate(net.op) if op.output]:
        at = rng.choice(places)
        names = net.op[at].output[:1]
        net.op.insert(at + 1, type(net.op[0])(type="Relu", input=names, output=names))
    expected = {("added", "op"): 1} if places else {}
    assert counted_changes(model, disguised_caffe2(model, net)) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_caffe2_changed_argument(seed):
    model, rng = draw_case(seed).model, random.Random(seed)
    net = model.to_proto()
    floats = [argument for op in net.op for argument in op.arg if argument.HasField("f")]
    if floats:
        rng.choice(floats).f = 0.3
    else:
        rng.choice(net.op).arg.add(name="misspelt", i=1)
    expected = {("changed" if floats else "added", "argument"): 1}
    assert counted_changes(model, disguised_caffe2(model, net)) == expected


@pytest.mark.parametrize("seed", range(100))
def test_caffe2_rewiring_that_changes_an_output_is_never_missed(seed):
    (model, feeds), rng = draw_case(seed), random.Random(seed)
    net = model.to_proto()
    nets = [net, *(a.n for op in net.op for a in op.arg if a.HasField("n"))]
    op = rng.choice([op for op in rng.choice(nets).op if op.input])
    op.input[0] = rng.choice([n for other in net.op for n in other.output[:1]] + model.inputs[:1])
    edited = netrule.load(net, model.init_proto(), inputs=model.graph.declared)
    difference = netrule.diff(model, edited, inputs=feeds[0])
    assert difference.changes or difference.outputs.verdict != "differ"
