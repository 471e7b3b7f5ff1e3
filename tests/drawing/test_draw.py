import random
import re
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

import netrule
from netrule.drawing import layout, picture, scene
from support.command_line import netrule_command
from support.random_graphs import draw_graph
from support.random_nets import draw_case

EXAMPLE = Path(__file__).parents[2] / "examples" / "tiny_resnet"
SVG = "{http://www.w3.org/2000/svg}"


def boxes(drawn, style=""):
    """Return the texts of each box that has a style."""
    groups = ElementTree.fromstring(drawn.svg).iter(f"{SVG}g")
    return [[t.text for t in g.iter(f"{SVG}text")] for g in groups if style in g.get("class")]


def chain(length):
    net = netrule.NetBuilder()
    net.input("t0", (1, 3))
    for index in range(length):
        net.op("Relu", f"t{index}", f"t{index + 1}")
    return net


def test_a_whole_net_has_shapes_and_folded_weights():
    model = netrule.load(EXAMPLE)
    drawn = model.draw()
    assert drawn._repr_svg_() == drawn.svg
    types = [type for (type,) in model.sql("SELECT type FROM ops ORDER BY position").fetchall()]
    assert [texts[0] for texts in boxes(drawn)] == [*model.inputs, *types, *model.outputs]
    _, position, weight, *_, shape = boxes(drawn)[1]
    assert position == "0"
    assert re.fullmatch(r"\w+ 8.3.3.3", weight)
    assert shape.startswith("N\N{MULTIPLICATION SIGN}8")


@pytest.mark.parametrize("radius", [0, 1, 3])
def test_the_surroundings_of_an_op(radius):
    drawn = chain(20).build().draw(op=10, radius=radius)
    assert [int(texts[1]) for texts in boxes(drawn, "plain")] == [*range(10 - radius, 11 + radius)]
    assert [texts[1] for texts in boxes(drawn, "marked")] == ["10"]
    assert len(boxes(drawn, "beyond")) == 2


def test_matches_and_findings_are_marked():
    drawn = netrule.load(EXAMPLE).draw(find="t = Conv(x, ...), y = BatchNorm(t, ...)", radius=0)
    assert {texts[0] for texts in boxes(drawn, "marked")} == {"Conv", "SpatialBN"}
    net = chain(9)
    net.op("Add", ["t9", "lost"], "y")
    drawn = net.build().draw(check="undefined_input")
    assert [texts[0] for texts in boxes(drawn, "marked")] == ["lost", "Add"]
    assert "undefined_input: " in drawn.svg
    net.input("spare")
    assert boxes(net.build().draw(check="unused_input"), "marked") == [["spare"]]


def test_nested_nets():
    net, branch = chain(1), netrule.NetBuilder()
    branch.op("Tanh", "t1", "t1")
    net.op("If", net.input("flag", (1,), "bool"), [], then_net=branch)
    model = net.build()
    assert "▸ then_net: 1 op" in boxes(model.draw(), "holder")[0]
    assert "in then_net of op 1 (If)" in model.draw(find="y = Tanh(x)").svg


def test_names_stay_text():
    name = '</text><script>"&\n\0\x1b\udcff\uffff'
    net = netrule.NetBuilder()
    net.output(net.op(name, net.input("x"), name, k=name))
    root = ElementTree.fromstring(net.build().draw(op=0).svg.encode())
    tags = {element.tag.removeprefix(SVG) for element in root.iter()}
    assert tags == {"svg", "style", "rect", "path", "g", "title", "text"}
    assert r'</text><script>"&\n\x00\x1b\xff\uffff' in root.itertext()


def test_a_very_long_edge_is_cut():
    net = chain(scene.LONGEST_LINK + 5)
    net.op("Sub", ["t1", f"t{scene.LONGEST_LINK + 5}"], "y")
    assert [texts[0] for texts in boxes(net.build().draw(), "beyond")] == ["Relu", "to 1 far below"]


def test_an_empty_net():
    net = netrule.NetBuilder("empty")
    net.output(net.input("x"))
    assert boxes(net.build().draw()) == [["x"]]


@pytest.mark.parametrize("seed", range(15))
def test_random_nets_stay_within_the_picture(seed):
    for model in (draw_case(seed).model, netrule.load(draw_graph(seed)[0])):
        root = ElementTree.fromstring(model.draw().svg)
        left, _, width, height = map(float, root.get("viewBox").split())
        for group in root.iter(f"{SVG}g"):
            x, y = map(float, re.findall(r"-?\d+", group.get("transform")))
            box = group.find(f"{SVG}rect")
            assert left <= x <= left + width - float(box.get("width"))
            assert 0 <= y <= height - float(box.get("height"))


@pytest.mark.parametrize("seed", range(100))
def test_links_go_down_and_nothing_overlaps(seed):
    rng = random.Random(seed)
    widths = [rng.uniform(20, 200) for _ in range(rng.randint(2, 40))]
    pairs = (sorted(rng.sample(range(len(widths)), 2)) for _ in range(rng.randint(0, 80)))
    links = [layout.Link(source, rng.randrange(2), target) for source, target in pairs]
    layers = layout.assign_layers(len(widths), links)
    assert all(layers[link.source] < layers[link.target] for link in links)
    centres, lanes = layout.place(widths, layers, links)
    spans = [(layers[i], centres[i] - w / 2, centres[i] + w / 2) for i, w in enumerate(widths)]
    for (source, _), lane in lanes.items():
        spans += [(at, centres[p], centres[p]) for at, p in enumerate(lane, layers[source] + 1)]
    for (layer, _, end), (next_layer, start, _) in pairwise(sorted(spans)):
        assert layer != next_layer or start - end > 10


def test_the_limit(monkeypatch):
    monkeypatch.setattr(picture, "MOST_OPS", 5)
    model = chain(20).build()
    assert model.draw(op=10).ops == 5
    for options in ({}, {"op": 10, "radius": 3}):
        with pytest.raises(netrule.NetruleError, match="at most 5 ops"):
            model.draw(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--op", "999"], "there is no op 999"),
        (["--op", "1", "--radius", "-1"], "the radius is"),
        (["--op", "1", "--find", "y = Relu(x)"], "only one of"),
        (["--find", "y = Tanh(x)"], "nothing matches"),
        (["--find", "y = ("], "error["),
        (["--check", "undefined_input"], "finds nothing"),
        (["--check", "undefined_inptu"], 'did you mean "undefined_input"'),
        (["-o", "net.png"], "end its name with .svg"),
    ],
)
def test_refusals_write_nothing(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = netrule_command("draw", EXAMPLE, "-o", "net.svg", *options)
    assert result.status == 2
    assert message in result.err
    assert not list(tmp_path.iterdir())
