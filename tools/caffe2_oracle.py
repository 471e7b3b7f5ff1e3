"""Run pickled nets in real Caffe2. `compare_with_caffe2.py` starts this in Caffe2's own Python."""

from __future__ import annotations

import pickle
import sys
from pathlib import Path
from typing import Any

from caffe2.proto import caffe2_pb2
from caffe2.python import workspace


def run(net: bytes, init: bytes, feeds: list[dict[str, Any]], outputs: list[str]) -> Any:
    """Return each run's outputs as lists, or the error as text."""
    import numpy as np

    predict = caffe2_pb2.NetDef.FromString(net)
    try:
        workspace.ResetWorkspace()
        workspace.RunNetOnce(init)
        results: list[Any] = []
        for feed in feeds:
            for name, (dtype, values) in feed.items():
                workspace.FeedBlob(name, np.array(values, dtype))
            if not results:
                workspace.CreateNet(predict, overwrite=True)
            workspace.RunNet(predict.name)
            results.append({name: workspace.FetchBlob(name).tolist() for name in outputs})
    except RuntimeError as problem:
        return str(problem)
    return results


if __name__ == "__main__":
    jobs, answers = map(Path, sys.argv[1:])
    answers.write_bytes(pickle.dumps([run(*job) for job in pickle.loads(jobs.read_bytes())]))
