"""Run ONNX's node test cases that `onnx.reference` passes, as they are and after `optimize`.

Usage: python tools/run_onnx_node_cases.py [PATTERN]
"""

import re
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path


def main(pattern: str = "") -> int:
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    support = import_module("support.node_cases")
    cases = [case for case in support.load_cases() if re.search(pattern, case.name)]
    fair = [case for case in cases if support.reference_passes(case)]
    print(f"onnx.reference passes {len(fair)} of {len(cases)} cases")
    failed = 0
    for stage, optimize in (("as they are", False), ("after optimize", True)):
        counts: Counter[str] = Counter()
        for case in fair:
            try:
                counts["reference" if support.run_case(case, optimize) else "own"] += 1
            except Exception as problem:
                counts["failed"] += 1
                cause = " ".join(str(problem).split())[:200]
                print(f"{case.name}, {stage}: {type(problem).__name__}: {cause}", flush=True)
        print(
            f"{stage}: {counts['own']} pass on netrule's own kernels, {counts['reference']} pass "
            f"with some op on onnx.reference, {counts['failed']} fail",
            flush=True,
        )
        failed += counts["failed"]
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
