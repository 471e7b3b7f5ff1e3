"""Pack remove_ops."""

import pytest

from netrule import NetruleError, TensorType
from rules.nets import IMAGE, listing, net


def without(types, model):
    return model.optimize("remove_ops", parameters={"types": types})


def test_drops_the_given_types_and_says_that_only_structure_is_verified():
    model = net("a = Scale(x, scale=2.0); c = Relu(a); d = Tanh(c); y = Sigmoid(d)")
    result = without("Scale|Tanh", model)
    assert listing(result) == "c = Relu(x); y = Sigmoid(c)"
    assert (result.report.verification, list(result.report.notes)) == ("structure", [])


@pytest.mark.parametrize(
    "text",
    [
        "t = Relu(x); y, mask = Dropout(t, is_test=0)",
        "y = Relu(x); y, mask = Dropout(y, is_test=1)",
        "t = Mystery(x); y = Relu(t)",
        "t = Relu(x); y = Mystery(t)",
    ],
)
def test_keeps_the_interface_whatever_the_op_is(text):
    assert listing(without("Dropout|Mystery", net(text))) == "y = Relu(x)"


@pytest.mark.parametrize(
    ("text", "outputs", "why"),
    [
        ("y = Dropout(x, is_test=1)", "y", '"y" must keep its name'),
        ("z = Relu(x); y = Dropout(z, is_test=1)", "y z", '"y" must keep its name'),
        ("t, mask = Dropout(x, is_test=0); y = Where(mask, t, x)", "y", '"mask" is also read by'),
        ("t, mask = Dropout(x, is_test=0); y = Relu(t)", "y mask", '"mask" is an output'),
        ("t = Add(x, x); y = Relu(t)", "y", "2-in, 1-out"),
        ("y = Relu(x); Print(y)", "y", "1-in, 0-out"),
        ("y = Relu(x); If(flag, then_net='y = Dropout(y, is_test=1)')", "y", "in a nested net"),
    ],
)
def test_reports_each_op_that_had_to_stay_and_why(text, outputs, why):
    model = net(text, outputs, {"x": IMAGE, "flag": TensorType("bool", (1,))})
    result = without("Dropout|Add|Print", model)
    assert result.to_proto() == model.to_proto()
    (note,) = [note for note in result.report.notes if note.id != "no_such_op"]
    assert "had to stay" in note.message
    assert why in note.message


def test_a_chain_goes_in_one_round():
    text = "; ".join(f"t{i + 1}, m{i} = Dropout(t{i}, is_test=1)" for i in range(2000))
    result = without("Dropout", net(f"t0 = Relu(x); {text}", "t2000"))
    assert (listing(result), result.report.rounds) == ("t2000 = Relu(x)", 1)


def test_of_a_chain_from_an_input_to_an_output_one_op_stays():
    result = without("Relu", net("a = Relu(x); c = Relu(a); y = Relu(c)"))
    assert (listing(result), len(result.report.notes)) == ("y = Relu(x)", 1)


def test_types_must_be_given():
    with pytest.raises(NetruleError, match="types"):
        net("y = Relu(x)").optimize("remove_ops")
