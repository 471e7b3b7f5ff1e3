"""Rewrite random nets without verification, and compare before and after in real Caffe2.

Usage: python tools/compare_with_caffe2.py --caffe2-python PYTHON [--nets 5000] [--first 0]
"""

import argparse
import pickle
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import netrule

TOOLS = Path(__file__).resolve().parent
# Declare and Export are no Caffe2 ops, so that form is tried by going there and back.
RULES = (
    ["default"],
    ["in_place"],
    ["share_memory"],
    ["declare_export", "external_lists", "to_cpu"],
)


def job(model: netrule.Model, feeds: list[dict[str, Any]], outputs: list[str]) -> tuple[Any, ...]:
    # Lists, since the two Pythons have different versions of NumPy.
    plain = [{name: (v.dtype.name, v.tolist()) for name, v in feed.items()} for feed in feeds]
    return (
        model.to_proto().SerializeToString(),
        model.init_proto().SerializeToString(),
        plain,
        outputs,
    )


def agree(before: Any, after: Any) -> bool:
    if isinstance(after, str):
        return False
    pairs = (
        (np.array(a[name]), np.array(b[name]))
        for a, b in zip(before, after, strict=True)
        for name in a
    )
    return all(
        a.shape == b.shape and np.allclose(b, a, 1e-4, 1e-5 * max(1, np.abs(a).max()))
        for a, b in pairs
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe2-python", required=True)
    parser.add_argument("--nets", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    draw_case = runpy.run_path(str(TOOLS.parent / "tests/support/random_nets.py"))["draw_case"]
    seeds = range(options.first, options.first + options.nets)
    jobs, changed = [], 0
    for seed in seeds:
        model, feeds = draw_case(seed, aliases=True)
        versions = [model, *(model.optimize(rules, verify=False) for rules in RULES)]
        changed += bool(versions[1].report.applied)
        jobs += [job(version, feeds, model.outputs) for version in versions]
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "jobs"), Path(folder, "answers")
        asked.write_bytes(pickle.dumps(jobs, protocol=4))
        command = [
            options.caffe2_python,
            str(TOOLS / "caffe2_oracle.py"),
            str(asked),
            str(answered),
        ]
        subprocess.run(command, check=True, capture_output=True)
        answers = iter(pickle.loads(answered.read_bytes()))
    refused = differ = 0
    for seed in seeds:
        before, *afters = (next(answers) for _ in range(1 + len(RULES)))
        if isinstance(before, str):
            refused += 1
            print(f"net {seed}: Caffe2 refuses the original: {before[:200]}")
            continue
        for rules, after in zip(RULES, afters, strict=True):
            if not agree(before, after):
                differ += 1
                print(
                    f"net {seed}: {' '.join(rules)} differs",
                    after[:300] if isinstance(after, str) else "",
                )
    print(f"{len(seeds)} nets, {changed} changed by default, {refused} refused, {differ} differ")
    return int(differ > 0)


if __name__ == "__main__":
    sys.exit(main())
