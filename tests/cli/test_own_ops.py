"""A rule that builds an op of the user's is verified on the user's kernel."""

import shutil

import numpy as np
import onnx
import pytest

import netrule
from netrule.authoring.listing_reader import read_listing
from netrule.runtime import kernels
from support.command_line import netrule_command

RULES = """
signature y = Swish2(x, const bias, gain=1.0): keeps_shape

rewrite fuse:
  match t = Add(x, const b), gate = Sigmoid(t), y = Mul(t, gate)
  where b.rank == RANK
  into  y = Swish2(x, b)
"""
KERNEL = """
import numpy as np
import netrule

netrule.register_kernel("Swish2", lambda x, b, gain=1.0: gain * (x + b) / (1 + np.exp(-x - b)))
"""
NET = """x = input([1, 4])
b = weight([4])
t = Add(x, b)
g = Sigmoid(t)
y = Mul(g, t)
output(y)
"""
OPTIMIZE = ("optimize", "model", "-o", "out", "--rules", "fuse.rules")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kernels, "_user_kernels", {})
    (tmp_path / "fuse.rules").write_text(RULES.replace("RANK", "1"))
    (tmp_path / "k.py").write_text(KERNEL)
    read_listing(NET).save("model")
    return tmp_path


def test_a_right_rule_is_verified_and_its_result_runs():
    assert "--kernels" in netrule_command(*OPTIMIZE).err
    result = netrule_command(*OPTIMIZE, "--kernels", "k.py")
    assert "every rewritten value agrees" in result.err
    assert "3 ops before, 1 after" in result.err
    feed = {"x": np.float32([[-2, 0, 1, 3]])}
    model = netrule.load("model")
    expected = model.compile().run(feed)["y"]
    for fused in (netrule.load("out"), model.optimize("fuse.rules")):
        np.testing.assert_allclose(fused.compile().run(feed)["y"], expected, rtol=1e-5)


def test_in_onnx_an_op_needs_a_domain_which_the_model_then_imports(folder):
    model = read_listing(NET.replace("output(y)", "z = Relu(y)\noutput(z)")).convert()
    model.save("model.onnx")
    assert not model.optimize("fuse.rules", verify=False).report.applied
    why = netrule_command("rules", "why-not", "fuse", "model.onnx", "--rules", "fuse.rules").out
    assert "its signature has no domain" in why

    rules = RULES.replace("RANK", "1").replace("keeps_shape", 'keeps_shape, domain("com.acme")')
    (folder / "fuse.rules").write_text(rules)
    command = ("optimize", "model.onnx", "-o", "out.onnx", *OPTIMIZE[4:], "--kernels", "k.py")
    assert "every rewritten value agrees" in netrule_command(*command).err
    onnx.checker.check_model(saved := onnx.load("out.onnx"), full_check=True)
    assert [(n.domain, n.op_type) for n in saved.graph.node] == [
        ("com.acme", "Swish2"),
        ("", "Relu"),
    ]
    fused, feed = netrule.load("out.onnx"), {"x": np.float32([[-2, 0, 1, 3]])}
    assert len(fused.find("y = Swish2(x, b, gain=1.0)", rules="fuse.rules")) == 1
    for each in (fused, model.optimize(["fuse.rules", "default"])):
        actual, expected = (m.compile().run(feed)["z"] for m in (each, model))
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_a_wrong_rule_is_caught(folder):
    wrong = RULES.replace("RANK", "1").replace("Swish2(x, b)", "Swish2(x, b, gain=2.0)")
    (folder / "fuse.rules").write_text(wrong)
    result = netrule_command(*OPTIMIZE, "--kernels", "k.py")
    assert "wrong_result" in result.err and "differs in 4 of 4" in result.err
    assert not (folder / "out").exists()


def test_a_tree_uses_the_kernels_whatever_the_jobs():
    for name in "abcd":
        shutil.copytree("model", f"tree/{name}")
    failure = netrule_command("optimize", "tree", *OPTIMIZE[2:], "-j", "1").err
    assert failure.startswith("tree/a/predict_net.pb: error[cannot_run]")
    command = ("optimize", "tree", *OPTIMIZE[2:], "--kernels", "k.py", "-j", "2")
    assert "out: 4 written" in netrule_command(*command).err


def test_cases_are_verified_on_the_kernels(folder):
    cases = folder / "fuse.cases"
    cases.write_text(f"# It fires.\nrun expect=fuse\n{NET}----\n")
    (folder / ".venv").mkdir()
    (folder / ".venv" / "other.cases").write_text("not ours")
    assert netrule_command("rules", "test", ".", "--update", "--kernels", "k.py").status == 0
    assert cases.read_text().endswith("y = Swish2(x, b)\noutput(y)\n")


def test_rules_test_never_passes_on_built_in_cases_where_a_user_has_rules(tmp_path, monkeypatch):
    (tmp_path / "untested.rules").write_text("")
    monkeypatch.chdir(tmp_path)
    result = netrule_command("rules", "test")
    assert result.status == 2 and "no_cases" in result.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\nimport no_such_module", "k.py:2: error[bad_kernels]: ModuleNotFoundError"),
        ("x = 1\n\ndef (", "k.py:3: error[bad_kernels]: SyntaxError"),
        (None, "k.py: error[bad_kernels]: FileNotFoundError"),
    ],
)
def test_a_faulty_file_of_kernels(folder, text, message):
    (folder / "k.py").write_text(text) if text else (folder / "k.py").unlink()
    result = netrule_command(*OPTIMIZE, "--kernels", "k.py")
    assert result.status == 2 and result.err.startswith(message)


def test_a_rule_that_never_fires_leads_to_why_not(folder):
    why_not = ("rules", "why-not", "fuse", "model", "--rules", "fuse.rules")
    assert "fuse does fire" in netrule_command(*why_not).out
    (folder / "fuse.rules").write_text(RULES.replace("RANK", "2"))
    assert "why-not" in netrule_command(*OPTIMIZE).err
    answer = netrule_command(*why_not).out
    assert "b.rank is 1" in answer and "op 0 (Add), op 1 (Sigmoid), op 2 (Mul)" in answer
