"""Rebuild `schema/caffe2_schemas.json`. Run it with a Python that has Caffe2, on Linux with gcc.

    python tools/caffe2_schemas.py op_schemas.json

Its argument is a dump of Caffe2's operator registry, which gives counts and in-place pairs. The
registry documents few arguments, so each op is also constructed, never run, while a preloaded
library records the names that it asks for.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

TARGET = Path(__file__).resolve().parents[1] / "schema" / "caffe2_schemas.json"
_SOURCE = "The operator registry of Caffe2 in torch 1.10.2, by tools/caffe2_schemas.py"
_EVERY_PAIR = [[i, o] for i in range(8) for o in range(8)]
_GETTER = re.compile(r"_ZNK6caffe214ArgumentHelper\d+(Has|Get)\S+")
_RETURNS_OBJECT = re.compile("GetRepeatedArgument|GetSingleArgumentI(Ss|NS_6NetDef)")
_PRELUDE = """#include <dlfcn.h>
#include <string.h>
char asked[1 << 16];
typedef long Getter(long, long, long, long, long);
static __attribute__((noinline)) void record(long text, long length) {
  if (strlen(asked) + length + 2 < sizeof asked) strcat(strncat(asked, (char *)text, length), " ");
}
"""
_WRAPPER = """long {symbol}(long a, long b, long c, long d, long e) {{
  static Getter *real;
  if (!real) real = dlsym(dlopen("{library}", RTLD_LAZY), "{symbol}");
  record({name});
  return real(a, b, c, d, e);
}}
"""


def _build_recorder(folder: Path) -> Path:
    spec = find_spec("torch")
    assert spec and spec.origin
    library = Path(spec.origin).parent / "lib" / "libtorch_cpu.so"
    symbols = subprocess.check_output(["nm", "-D", str(library)], text=True)
    code = _PRELUDE
    for found in _GETTER.finditer(symbols):
        # The address of a returned object comes before `this` and the name.
        name = "c, d" if _RETURNS_OBJECT.search(found[0]) else "b, c"
        code += _WRAPPER.format(symbol=found[0], library=library, name=name)
    target = folder / "recorder.so"
    command = ["gcc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", str(target), "-ldl"]
    subprocess.run(command, input=code, text=True, check=True)
    return target


def _asked(type: str, schema: dict[str, Any], given: dict[str, Any]) -> set[str]:
    """Return the names that constructing an op asks for, until it succeeds or refuses."""
    from caffe2.python import core, workspace

    inputs, outputs = (
        [f"{side}{i}" for i in range(schema.get(f"{side}_counts", [fewest])[0])]
        for side in ("input", "output")
        for fewest in [schema.get(f"min_{side}s", 1)]
    )
    for i, o in schema.get("inplace_enforced", ()):
        if i < len(inputs) and o < len(outputs):
            outputs[o] = inputs[i]
    reading, writing = os.pipe()
    # Some constructors abort.
    if not (child := os.fork()):
        try:
            net = core.Net("probe")
            net.Proto().op.append(core.CreateOperator(type, inputs, outputs, **given))
            for name in inputs:
                workspace.CreateBlob(name)
            workspace.C.create_net(net.Proto().SerializeToString(), True)
        finally:
            os.write(writing, ctypes.string_at(ctypes.CDLL(None).asked))
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        names = set(pipe.read().split())
    os.waitpid(child, 0)
    return names


def _arguments(type: str, schema: dict[str, Any]) -> set[str]:
    """Set each name in turn, since some are asked for only if another is present."""
    found = _asked(type, schema, {})
    waiting = [{name: 1} for name in sorted(found)]
    for given in waiting:
        new = _asked(type, schema, given) - found
        found |= new
        waiting += [{**given, name: 1} for name in sorted(new)]
    return found


def _entry(type: str, schema: dict[str, Any]) -> dict[str, Any]:
    from caffe2.python import workspace

    entry: dict[str, Any] = {}
    if schema["has_schema"]:
        for side in ("input", "output"):
            entry[f"{side}s"] = [schema[f"min_{side}s"], schema[f"max_{side}s"]]
            entry[f"{side}_counts"] = schema.get(f"{side}_counts")
        allowed = schema["inplace_allowed"]
        entry["in_place"] = "any" if allowed == _EVERY_PAIR else allowed
        entry["enforced"] = schema["inplace_enforced"]
        entry["required"] = [a.name for a in workspace.C.OpSchema.get(type).args if a.required]
    entry["lacks_cpu"] = not schema["cpu"] and not schema["cpu_engines"]
    stated = {*schema.get("args", ()), *schema.get("args_in_cases", ())}
    names = stated | _arguments(type, schema) if schema["cpu"] else stated
    entry["args"] = " ".join(sorted(filter(str.isidentifier, names)))
    return {key: value for key, value in entry.items() if value}


def main(registry: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if "recorder" not in os.environ.get("LD_PRELOAD", ""):
            environment = {**os.environ, "LD_PRELOAD": str(_build_recorder(Path(folder)))}
            command = [sys.executable, str(Path(__file__).resolve()), str(registry.resolve())]
            subprocess.run(command, env=environment, cwd=folder, check=True)
            return
    operators = json.loads(registry.read_text())["operators"]
    lines = (f'"{type}": {json.dumps(_entry(type, s))}' for type, s in operators.items())
    TARGET.write_text(f'{{"source": "{_SOURCE}", "ops": {{\n' + ",\n".join(lines) + "\n}}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
