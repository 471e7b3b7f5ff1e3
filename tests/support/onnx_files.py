"""Small ONNX models for the tests of reading and writing."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import netrule


def parse(text, ir=8, opset=17, **initializers):
    """Return a model in ONNX's text syntax, with arrays as its initializers."""
    header = f'<ir_version: {ir}, opset_import: ["" : {opset}, "local" : 1]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(v, n) for n, v in initializers.items())
    return model


def seeded(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(np.float32)


def load(model, **options):
    return netrule.load(model.SerializeToString(), **options)


def checked(model):
    """Return a netrule model's message, after ONNX's full check."""
    proto = model.to_proto()
    onnx.checker.check_model(proto, full_check=True)
    return proto


def run(model, **inputs):
    """Return ONNX Runtime's outputs for a message or a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def types(proto):
    return [node.op_type for node in proto.graph.node]


def names(items):
    return [item.name for item in items]


def conv_and_norm(ir=8, opset=17):
    """Return a Conv and a BatchNormalization, which the default rules fold."""
    weights = {name: seeded(16, seed=seed) for seed, name in enumerate("sbmv")}
    text = """g (float[N, 16, 4, 4] x) => (float[N, 16, 2, 2] y) {
        t = Conv <kernel_shape = [3, 3]> (x, w)
        n = BatchNormalization(t, s, b, m, v)
        y = Relu(n)
    }"""
    return parse(text, ir, opset, w=seeded(16, 16, 3, 3), **weights)


def branching():
    """Return a model with large tensors in its graph, a subgraph, a Constant and a function."""
    text = """g (bool c, float[300] x) => (float[300] y) {
        copy = Identity(x)
        k = Constant <value = float[1] {0}> ()
        r = Relu(copy)
        t = Add(r, w)
        u = If(c) <
            then_branch = yes () => (float[300] a) { a = Mul(t, inner) },
            else_branch = no () => (float[300] b) { b = Sub(t, k) }>
        y = local.Shift(u)
    }
    <domain: "local", opset_import: ["" : 17]>
    Shift (p) => (q) { by = Constant <value = float[1] {0}> () q = Add(p, by) }"""
    model = parse(text, w=seeded(300))
    for seed, node in enumerate((model.graph.node[1], model.functions[0].node[0]), 1):
        node.attribute[0].t.CopyFrom(numpy_helper.from_array(seeded(300, seed=seed), f"c{seed}"))
    inner = numpy_helper.from_array(seeded(300, seed=3), "inner")
    model.graph.node[4].attribute[0].g.initializer.append(inner)
    return model
