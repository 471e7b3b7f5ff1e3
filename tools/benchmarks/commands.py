"""How long small jobs take, as commands and in a warm process."""

import sys
from pathlib import Path

from benchmarks import optimizers
from benchmarks.measuring import NETRULE, Options, measure, print_header, print_row
from benchmarks.rewriting import check_results, real_models
from benchmarks.shapes import write_net

_QUERY = "SELECT type, count(*) FROM ops GROUP BY type"
_PATTERN = "y = Relu(x)"
_WARM = """
import sys, timeit, netrule
model, out = sys.argv[1:]
print(min(timeit.repeat(lambda: {}, number=1, repeat=4)[1:]))
"""


def run(options: Options) -> None:
    runs, scratch = 1 if options.quick else 3, options.scratch
    large = real_models(options._replace(only=()))[0]
    small, caffe2, result = scratch / "ten.onnx", scratch / "ten", scratch / "result.onnx"
    for path in (small, caffe2):
        write_net("conv_chain", 10, path)
    measure([sys.executable, optimizers.__file__, "netrule", large, result])

    def show(job: str, model: Path | None, words: list[object], sign: str, call: str = "") -> None:
        """`sign` is any text that the command must print. `call` is the same job in Python."""
        if not options.wants(str(words[0])):
            return
        whole = measure([*NETRULE, *words], runs, statuses=(0, 1) if words[0] == "diff" else (0,))
        assert sign in whole.output, whole.output
        warm = None
        if call:
            script = _WARM.format(f"netrule.load(model).{call}")
            done = measure([sys.executable, "-c", script, model, words[-1]])
            warm = done._replace(seconds=float(done.output)).time
        print_row(job, model and names[model], whole, warm)

    size = f"{large.stem}, {large.stat().st_size / 1e6:.0f} MB"
    names = {large: size, small: "12 ops, ONNX", caffe2: "12 ops, Caffe2"}
    caption = "The least of some runs. The Python figures include loading the model."
    print_header(caption, "Job", "Model", "Command", "Python, warm")
    show("`--help`", None, ["--help"], "optimize")
    for model in (small, large):
        show("`info`", model, ["info", model], "Conv", "info()")
        show("`sql`", model, ["sql", _QUERY, model], "Conv", f"sql({_QUERY!r}).fetchall()")
        show("`find`", model, ["find", _PATTERN, model], "Relu", f"find({_PATTERN!r})")
    for verify in (False, True):
        flags, note = ([], ", verified") if verify else (["--no-verify"], "")
        for model in (small, caffe2):
            words = ["optimize", model, *flags, "-o", model.with_stem("out")]
            call = f"optimize(verify={verify}).save(out)"
            show(f"`optimize`{note}", model, words, "fold_batch_norm", call)
        words = ["convert", caffe2, *flags, "-o", scratch / "out.onnx"]
        show(f"`convert`{note}", caffe2, words, "", f"convert(verify={verify}).save(out)")
        if options.wants("convert"):
            check_results(small, scratch / "out.onnx")
    show("`draw`", large, ["draw", large, "-o", picture := scratch / "picture.svg"], "")
    assert not options.wants("draw") or "Conv" in picture.read_text("utf-8")
    show("`diff`", large, ["diff", large, result], "agree")
