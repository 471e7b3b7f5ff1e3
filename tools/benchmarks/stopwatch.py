"""Run a command, and print its wall time, peak memory, exit status and output as JSON.

Usage: python stopwatch.py SECONDS COMMAND...

Linux counts a parent's memory in its child's peak, so the parent is this small process.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time

if __name__ == "__main__":
    start = time.perf_counter()
    child = subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE, process_group=0)
    timer = threading.Timer(float(sys.argv[1]), os.killpg, (child.pid, signal.SIGKILL))
    timer.start()
    output = child.communicate()[0].decode(errors="replace")
    seconds = time.perf_counter() - start
    timer.cancel()
    peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps([seconds, peak, child.returncode, output]))
