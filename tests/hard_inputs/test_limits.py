"""What is too large, or only claims to be, costs neither time nor memory."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import netrule
from netrule.formats import wire
from netrule.graph.tensors import telling_bytes
from support.command_line import netrule_command
from support.onnx_files import parse
from support.repositories import write, write_caffe2

TERABYTE = "500000, 500000"


def filled(folder, value=1, fill="ConstantFill"):
    """Write a net that adds two equal fills of a terabyte each."""
    arguments = f'arg {{name: "shape" ints: [{TERABYTE}]}} arg {{name: "value" f: {value}}}'
    fills = (f'op {{type: "{fill}" output: "{name}" {arguments}}}' for name in "vw")
    write(folder / "init_net.pbtxt", "\n".join(fills))
    text = """external_input: ["x", "v", "w"] external_output: "y"
        op {type: "Add" input: ["v", "w"] output: "s"}
        op {type: "Copy" input: "s" output: "c"}
        op {type: "Add" input: ["c", "x"] output: "y"}"""
    write(folder / "value_info.json", '{"x": [1, [1]]}')
    write(folder / "predict_net.pbtxt", text)
    return folder


def constant_of_shape(folder):
    text = "g () => (float[A, B] y) { w = ConstantOfShape(s) c = Identity(w) y = Relu(c) }"
    model = parse(text, s=np.array([500_000, 500_000]))
    return write(folder / "model.onnx", model.SerializeToString())


@pytest.mark.parametrize("make", [filled, constant_of_shape])
def test_a_fill_that_claims_a_terabyte_allocates_nothing(tmp_path, make):
    model = make(tmp_path / "in")
    out = tmp_path / ("out.onnx" if model.is_file() else "out")
    np.savez(tmp_path / "in.npz", **{} if model.is_file() else {"x": np.ones(1, np.float32)})
    statuses = {
        ("info", model): 0,
        ("sql", "FROM twins, weight_values, costs", model): 0,
        ("audit", model, "--weights", "--target", "onnx", "--target", "onednn"): 0,
        ("draw", model, "-o", tmp_path / "net.svg"): 0,
        ("diff", model, model): 0,
        ("optimize", model, "-o", out, "--no-verify"): 0,
        ("optimize", model, "-o", out): 2,
        ("convert", model, "-o", tmp_path / "new.onnx", "--no-verify"): 2,
        ("run", model, "-o", tmp_path / "out.npz", "--inputs", tmp_path / "in.npz"): 2,
    }
    for arguments, status in statuses.items():
        result = netrule_command(*arguments)
        assert result.status == status, result
        assert "memory" not in (result.out + result.err).replace(str(tmp_path), "").lower()


def test_an_input_that_claims_gigabytes_is_not_seeded(tmp_path):
    text = "g (float[1073741824] x) => (float[N] y) { c = Identity(x) y = Relu(c) }"
    model = write(tmp_path / "model.onnx", parse(text).SerializeToString())
    result = netrule_command("optimize", model, "-o", tmp_path / "out.onnx")
    assert (result.status, 'error[too_large]: input "x"' in result.err) == (2, True)
    assert netrule_command("diff", model, model).status == 0
    assert netrule_command("audit", model, "--target", "onednn").status in (0, 1)


def test_fills_are_compared_by_their_one_value(tmp_path):
    first, second = (netrule.load(filled(tmp_path / str(v), v)) for v in (1, 2))
    assert first.sql("SELECT count(*) FROM twins").fetchall() == [(1,)]
    assert "every element 1.0 -> 2.0" in str(netrule.diff(first, second, run=False).changes)
    stored, repeated = np.full((3, 4), 2.0), np.broadcast_to(2.0, (3, 4))
    assert telling_bytes(stored) == telling_bytes(repeated)
    stored[1, 1] = 3
    assert telling_bytes(stored) == stored.tobytes()


def test_an_audit_does_not_run_a_model_on_gigabytes(tmp_path):
    text = "g (float[20000, 20000] x) => (float[20000, 20000] y) { y = Relu(x) }"
    path = write(tmp_path / "model.onnx", parse(text).SerializeToString())
    tracemalloc.start()
    try:
        assert netrule.audit(path, targets=["onednn"]).passed
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "start", "size"),
    [
        ("predict_net.pb", b"\x12\x00", 2**31),
        ("predict_net.pbtxt", b"#" * 5000, 2**28 + 1),
        ("value_info.json", b"{}", 2**24 + 1),
    ],
    ids=["binary", "text", "value_info"],
)
def test_a_file_past_its_limit_is_not_read(tmp_path, name, start, size):
    with write(write_caffe2(tmp_path) / name, start).open("ab") as file:
        file.truncate(size)
    with pytest.raises(netrule.NetruleError, match="too_large"):
        netrule.load(tmp_path / name.replace("value_info.json", ""))


def nested_onnx(depth):
    graph = b""
    for _ in range(depth):
        attribute = wire.field(1, b"then_branch") + wire.field(6, graph) + b"\xa0\x01\x05"
        graph = wire.field(1, wire.field(4, b"If") + wire.field(5, attribute))
    return b"\x08\x08" + wire.field(7, graph) + wire.field(8, b"\x10\x11")


def nested_caffe2(depth):
    net = b""
    for _ in range(depth):
        argument = wire.field(1, b"then_net") + wire.field(8, net)
        net = wire.field(2, wire.field(4, b"If") + wire.field(5, argument))
    return net


def nested_text(depth):
    return ('op { type: "If" arg { name: "then_net" n {' * depth + "} } }" * depth).encode()


@pytest.mark.parametrize("nested", [nested_onnx, nested_caffe2, nested_text])
def test_nets_nest_to_the_limit_and_no_further(nested):
    assert netrule.load(nested(24)).sql("SELECT count(*) FROM ops").fetchall() == [(24,)]
    for depth in (25, 3000):
        with pytest.raises(netrule.NetruleError):
            netrule.load(nested(depth))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_an_audit_with_every_library_fits_in_a_small_address_space(tmp_path):
    command = [sys.executable, "-m", "netrule", "audit", write_caffe2(tmp_path / "model")]
    command += ["--target", "onednn", "--target", "onnx", "--db", tmp_path / "all.db"]
    # Arrow's allocator would take a gigabyte of this, and leave too little for the rest.
    capped = ["sh", "-c", 'ulimit -v 1650000 && exec "$@"', "sh", *command]
    result = subprocess.run(capped, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv<pads = [2147483648, 0, 0, 0]>(x, x)",
        "y = Conv<kernel_shape = [2147483648, 1]>(x, x)",
        "y = Conv<kernel_shape = [1073741824, 1]>(x, x)",
        "y = Conv<dilations = [1073741824, 1]>(x, x)",
        "y = MaxPool<kernel_shape = [2147483648, 1]>(x)",
        's = Constant<value_floats = [1.0, 1.0, 1e5, 1e5]>() y = Resize<mode = "cubic">(x, "", s)',
        "s = Constant<value_ints = [100000, 100000]>() y = CenterCropPad<axes = [2, 3]>(x, s)",
    ],
)
def test_the_reference_allocates_nothing_that_a_node_only_claims(tmp_path, nodes):
    model = parse(f"g (float[1, 2, 4, 4] x) => (float[A, B, C, D] y) {{ {nodes} }}")
    model.opset_import[0].version = 19
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(
        netrule.NetruleError, match=r"the limit is|must lie from|does not fit|and of the filter"
    ):
        netrule.load(tmp_path / "m.onnx").compile().run({"x": np.ones((1, 2, 4, 4), "f")})
