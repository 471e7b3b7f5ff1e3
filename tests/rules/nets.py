"""Small nets written as calls, and what the tests ask about them."""

import ast

import numpy as np

import netrule

IMAGE = (2, 2, 3, 3)
CONV = "t = Conv(x, w, kernel=1)"
NORM = "SpatialBN({}, s, b, m, v, is_test=1)"

# Any net may read these. They suit an image with two channels.
_values = np.random.default_rng(0)
WEIGHTS = {
    "w": _values.normal(size=(2, 2, 1, 1)),
    "matrix": _values.normal(size=(2, 18)),
    "full": _values.normal(size=IMAGE),
    **{name: _values.normal(size=2) for name in "sbm"},
    "v": _values.uniform(0.5, 2, 2),
}


def net(text, outputs="y", inputs=None, **weights):
    """Return the model of statements such as `y = Scale(x, scale=2.0)`, separated by `;` or lines.

    A nested net is the text of an argument whose name ends in `_net`. `inputs` gives shapes or
    TensorTypes, and is by default one image, `x`.
    """
    builder = netrule.NetBuilder("net")
    for name, type in ({"x": IMAGE} if inputs is None else inputs).items():
        dtype, shape = type if isinstance(type, netrule.TensorType) else ("float32", type)
        builder.input(name, shape, dtype)
    read = {name for _, names, _, _ in _statements(text) for name in names}
    for name, value in ({n: WEIGHTS[n] for n in WEIGHTS if n in read} | weights).items():
        builder.weight(name, value)
    _add_ops(builder, text)
    builder.output(*outputs.split())
    return builder.build()


def _statements(text):
    for statement in ast.parse("\n".join(line.strip() for line in text.splitlines())).body:
        call = statement.value
        targets = [n for target in getattr(statement, "targets", []) for n in ast.walk(target)]
        outputs = [node.id for node in targets if isinstance(node, ast.Name)]
        args = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        yield call.func.id, [name.id for name in call.args], outputs, args


def _add_ops(builder, text):
    for type, inputs, outputs, args in _statements(text):
        for name in [name for name in args if name.endswith("_net")]:
            args[name] = _add_ops(netrule.NetBuilder(name), args[name])
        builder.op(type, inputs, outputs, **args)
    return builder


def listing(model):
    """Return the written ops as `net` takes them, without their arguments."""
    return "; ".join(
        f"{', '.join(op.output)} = {op.type}({', '.join(op.input)})".removeprefix(" = ")
        for op in model.to_proto().op
    )


def types(model):
    return " ".join(op.type for op in model.to_proto().op)


def rows(model, query, **options):
    return model.sql(query, **options).fetchall()


def rewritten(model, rules="default", feeds=None, **parameters):
    """Return the model after rules, unverified, and assert that two runs give what they gave."""
    result = model.optimize(rules, verify=False, parameters=parameters)
    assert result.outputs == model.outputs
    assert_same_results(model, result, feeds or sample_feeds(model))
    return result


def sample_feeds(model):
    """Return the inputs of two runs. A flag is true in the first, and false in the second."""
    values, inputs = np.random.default_rng(1), model.info().inputs

    def sample(dtype, shape, run):
        if dtype == "bool":
            return np.array([run == 0])
        sizes = IMAGE if shape is None else [size if type(size) is int else 2 for size in shape]
        return values.normal(size=sizes).astype(dtype or "float32")

    return [{port.name: sample(*port.type, run) for port in inputs} for run in range(2)]


def assert_same_results(before, after, feeds):
    reference = before.compile("numpy")
    reloaded = netrule.load(after.to_proto(), after.init_proto())
    runners = [reloaded.compile("numpy"), reloaded.compile("auto")]
    for feed in feeds:
        expected = reference.run(feed)
        for runner in runners:
            actual = runner.run(feed)
            for name, value in expected.items():
                np.testing.assert_allclose(actual[name], value, 1e-4, 1e-5, strict=True)


def rule_file(folder, text):
    path = folder / "own.rules"
    path.write_text(text, encoding="utf-8")
    return path
