"""Fuzz netrule's own parsers with atheris, which `pip install -e '.[dev,fuzz]'` installs.

python tools/fuzz.py rules --seconds 600
python tools/fuzz.py rules --replay build/fuzz/rules/fault-*

A run keeps one input for each distinct fault, and ends with status 1 if it found any. A hang or
2 GB of memory ends it at once.
"""

import argparse
import hashlib
import importlib
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from random import Random

ROOT = Path(__file__).resolve().parents[1]
_SECONDS_FOR_ONE, _MEGABYTES = 60, 2048
_STINT_SECONDS = {"rules": 200}
"""atheris never frees a comparison's result, and SQLAlchemy's are large, so this one restarts."""
_FIRST_SEEDS = 12
"""libFuzzer runs all of these before it changes any, however long that takes."""


def fuzz(name: str, folder: Path, seconds: int) -> None:
    """Never returns: libFuzzer ends the process."""
    import atheris

    with atheris.instrument_imports(include=["netrule"]):
        from fuzzing import try_input

        fuzzer = importlib.import_module(f"fuzzing.{name}")
        seeds = fuzzer.seeds()
        for number, seed in enumerate(Random().sample(seeds, min(len(seeds), _FIRST_SEEDS))):
            (folder / "corpus" / f"seed-{number}").write_bytes(seed)

        def test(data: bytes) -> None:
            try:
                try_input(fuzzer, data)
            except Exception as problem:
                _keep(problem, data, folder)

        def mutate(data: bytes, most: int, seed: int) -> bytes:
            random = Random(seed)
            if random.random() < 0.3:
                data = random.choice(seeds)[:most]
            if random.random() < 0.25:
                return bytes(atheris.Mutate(data, most))
            return bytes(fuzzer.mutate(data, random)[:most])

        options = f"-max_total_time={seconds} -timeout={_SECONDS_FOR_ONE} -max_len=65536"
        options += f" -rss_limit_mb={_MEGABYTES} -print_final_stats=1 -verbosity=0"
        options += f" -report_slow_units={_SECONDS_FOR_ONE} -len_control=0"
        paths = [f"-artifact_prefix={folder}/fault-", str(folder / "corpus")]
        atheris.Setup([sys.argv[0], *options.split(), *paths], test, custom_mutator=mutate)
        atheris.Fuzz()


def _keep(problem: Exception, data: bytes, folder: Path) -> None:
    frames = traceback.extract_tb(problem.__traceback__)
    ours = [(f.filename, f.lineno) for f in frames if f.filename.startswith(str(ROOT))]
    kind = hashlib.sha256(repr((type(problem), ours[-1])).encode()).hexdigest()[:8]
    if not (path := folder / f"fault-{kind}").exists():
        path.write_bytes(data)
        print(f"{path}:", *traceback.format_exception(problem, limit=-4), file=sys.stderr)


def _run_child(seconds: int) -> int:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, *sys.argv, "--child", "--seconds", str(seconds)]
        return subprocess.run(command, env=os.environ | {"NETRULE_CACHE_DIR": cache}).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer", choices=("rules", "binary", "texts", "folders", "commands"))
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/fuzz")
    parser.add_argument("--replay", type=Path, nargs="+", help="Try these inputs, and no others.")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.path.append(str(ROOT / "tests"))
    folder = options.folder / options.fuzzer
    if options.replay:
        from fuzzing import try_input

        for path in options.replay:
            try_input(importlib.import_module(f"fuzzing.{options.fuzzer}"), path.read_bytes())
    elif options.child:
        fuzz(options.fuzzer, folder, options.seconds)
    else:
        (folder / "corpus").mkdir(parents=True, exist_ok=True)
        for old in (*folder.glob("fault-*"), *folder.glob("corpus/seed-*")):
            old.unlink()
        stint = _STINT_SECONDS.get(options.fuzzer, options.seconds)
        stints = (min(stint, left) for left in range(options.seconds, 0, -stint))
        has_failed = any(map(_run_child, stints))
        faults = list(folder.glob("fault-*"))
        print(f"{options.fuzzer}: {len(faults)} faults")
        sys.exit(bool(faults or has_failed))


if __name__ == "__main__":
    main()
