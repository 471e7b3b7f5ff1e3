"""ONNX tensors in other files, and models too large for memory."""

import tracemalloc

import numpy as np
import onnx
import pytest

import netrule
from measure_large_model import LAYERS, build
from netrule import NetruleError
from netrule.formats.onnx import save
from netrule.graph import spill
from netrule.runtime import piecewise
from netrule.verify import values
from support.onnx_files import branching, checked, conv_and_norm, parse, run, seeded, types


def saved(folder, proto=None, **options):
    folder.mkdir(parents=True, exist_ok=True)
    options = {"location": "weights.bin", "convert_attribute": True} | options
    onnx.save(proto or branching(), folder / "m.onnx", save_as_external_data=True, **options)
    return folder / "m.onnx"


def pointing(folder, nested=False, **entries):
    proto = branching()
    tensor = proto.graph.node[1].attribute[0].t if nested else proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_works(model):
    onnx.checker.check_model(model, full_check=True)
    whole = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    for c in (True, False):
        inputs = {"c": np.array(c), "x": seeded(300)}
        np.testing.assert_array_equal(run(whole, **inputs), run(branching(), **inputs))


def test_tensors_at_any_depth_are_listed(tmp_path):
    query = "SELECT name, location, byte_length, is_present FROM external_data ORDER BY name"
    assert netrule.load(saved(tmp_path)).sql(query).fetchall() == [
        (name, "weights.bin", 1200, True) for name in ("c1", "c2", "inner", "w")
    ]


@pytest.mark.parametrize("one_file", [True, False])
def test_untouched_files_are_copied(tmp_path, one_file):
    model = netrule.load(saved(tmp_path / "in", all_tensors_to_one_file=one_file))
    for _ in range(2):
        model.save(tmp_path / "out/m.onnx")
        assert contents(tmp_path / "out") == contents(tmp_path / "in")


def test_a_rewritten_model_takes_nested_data_along(tmp_path):
    model = netrule.load(saved(tmp_path / "in")).optimize()
    for _ in range(2):
        model.save(tmp_path / "out/m.onnx")
    assert sorted(contents(tmp_path / "out")) == ["m.onnx", "m.onnx.data"]
    assert_works(tmp_path / "out/m.onnx")
    assert "Identity" not in types(checked(model))


def test_to_proto_holds_the_data(tmp_path):
    model = netrule.load(saved(tmp_path))
    assert_works(model.to_proto())
    assert_works(model.optimize().to_proto())


@pytest.mark.parametrize("rewritten", [False, True])
def test_no_other_file_is_overwritten(tmp_path, rewritten):
    model = netrule.load(saved(tmp_path / "in"))
    others = {"weights.bin": b"another model's", "m.onnx.data": b"and this"}
    (out := tmp_path / "out").mkdir()
    for name, data in others.items():
        (out / name).write_bytes(data)
    (model.optimize() if rewritten else model).save(out / "m.onnx")
    assert others.items() <= contents(out).items()
    assert_works(out / "m.onnx")


def test_saving_beside_the_input_leaves_its_files(tmp_path):
    model = netrule.load(saved(tmp_path, location="new.onnx.data"))
    before = contents(tmp_path)
    model.save(tmp_path / "new.onnx")
    model.optimize().save(tmp_path / "new.onnx")
    with pytest.raises(NetruleError, match="never writes onto"):
        model.optimize().save(tmp_path / "m.onnx")
    assert before.items() <= contents(tmp_path).items()
    assert_works(tmp_path / "new.onnx")


def test_a_failed_save_leaves_the_old_output(tmp_path):
    model = netrule.load(saved(tmp_path / "in")).optimize()
    model.save(tmp_path / "out/m.onnx")
    before = contents(tmp_path / "out")
    (tmp_path / "in/weights.bin").write_bytes(b"")
    with pytest.raises(NetruleError, match="has changed"):
        model.save(tmp_path / "out/m.onnx")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("location", ["../other.bin", "{}/other.bin", "link.bin", "up/other.bin"])
def test_data_outside_the_folder_is_refused(tmp_path, location, nested):
    (tmp_path / "other.bin").write_bytes(bytes(1200))
    path = pointing(tmp_path / "in", nested, location=location.format(tmp_path))
    (tmp_path / "in/link.bin").symlink_to("../other.bin")
    (tmp_path / "in/up").symlink_to("..")
    with pytest.raises(NetruleError, match="outside the model's folder"):
        netrule.load(path)


def test_a_download_cache_of_links_loads(tmp_path):
    saved(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    for name, digest in {"m.onnx": "1a", "weights.bin": "2b"}.items():
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / digest)
        (snapshot / name).symlink_to(f"../../blobs/{digest}")
    netrule.load(snapshot).save(tmp_path / "out/m.onnx")
    assert_works(tmp_path / "out/m.onnx")


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ({"location": "absent.bin"}, "beside the model, and is not"),
        ({"location": "x" * 5000}, "beside the model, and is not"),
        ({"offset": 8}, "not within this file"),
        ({"length": 10**15}, "not within this file"),
        ({"offset": -1}, "no valid offset"),
        ({"length": "9" * 5000}, "no valid offset"),
    ],
)
def test_bad_data_is_an_error_once_it_is_needed(tmp_path, entries, complaint):
    (tmp_path / "w.bin").write_bytes(bytes(1200))
    model = netrule.load(pointing(tmp_path, **{"location": "w.bin"} | entries))
    assert model.sql("SELECT is_present FROM external_data").fetchall() == [(False,)]
    with pytest.raises(NetruleError, match=complaint):
        model.save(tmp_path / "out/m.onnx")
    assert not (tmp_path / "out").exists()


def test_without_a_length_the_type_gives_it(tmp_path):
    (tmp_path / "w.bin").write_bytes(bytes(8) + seeded(300).tobytes() + bytes(8))
    assert_works(netrule.load(pointing(tmp_path, location="w.bin", offset=8)).to_proto())


def test_a_data_file_is_not_taken_for_a_model(tmp_path):
    proto = parse("g () => (uint8[2000] y) { y = Identity(w) }", w=np.full(2000, 8, np.uint8))
    saved(tmp_path, proto)
    assert netrule.load(tmp_path).outputs == ["y"]


def test_weights_move_out_when_the_model_outgrows_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(save, "MAX_MESSAGE_BYTES", 5000)
    model = netrule.load(conv_and_norm()).optimize()
    model.save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_size == 16 * 16 * 9 * 4
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    with pytest.raises(NetruleError, match="save it to a file"):
        model.to_proto()


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BUDGET", 4 << 20)
    monkeypatch.setattr(piecewise, "PIECE_BYTES", 1 << 20)
    monkeypatch.setattr(values, "MOST_BYTES_LOADED", 0)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_large_model_is_rewritten_in_a_third_of_its_size(tmp_path, small_limits, layer):
    size, width = 100e6, 256 if layer == "conv" else 768
    build(tmp_path / "tiny.onnx", layer, 8, 1)
    netrule.load(tmp_path / "tiny.onnx").optimize()  # Imports are no part of the peak.
    build(tmp_path / "m.onnx", layer, width, size)
    tracemalloc.start()
    try:
        model = netrule.load(tmp_path / "m.onnx").optimize()
        model.save(tmp_path / "out.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 3
    assert not {"BatchNormalization", "Transpose"} & set(model.info().op_counts)
    x = seeded(1, width, *([4, 4] if layer == "conv" else []))
    before, after = (run(tmp_path / name, x0=x) for name in ("m.onnx", "out.onnx"))
    np.testing.assert_allclose(after, before, atol=1e-3)


def test_a_wrong_rule_is_caught_piece_by_piece(tmp_path, small_limits):
    build(tmp_path / "m.onnx", "conv", 256, 20e6)
    (tmp_path / "wrong.rules").write_text(
        "rewrite wrong:\n  match conv: y = Conv(x, const w)\n  where conv.position == 15\n"
        "  into  y = Conv(x, w * 1.01, zeros([256]), **conv)\n"
    )
    with pytest.raises(NetruleError, match=r'wrong changes the results .* "t5"'):
        netrule.load(tmp_path / "m.onnx").optimize(tmp_path / "wrong.rules")
