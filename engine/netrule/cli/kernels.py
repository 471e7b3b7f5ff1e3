"""`--kernels`: a Python file of the user's, which registers kernels for their own ops."""

from pathlib import Path

from netrule.errors import Place, error


def load_kernels(path: Path | None) -> None:
    if path is None:
        return
    import runpy
    import traceback

    try:
        runpy.run_path(str(path))
    except SyntaxError as problem:
        place = Place(problem.filename or str(path), problem.lineno or 0)
        raise error("bad_kernels", f"SyntaxError: {problem.msg}", place) from None
    except Exception as problem:
        frames = traceback.extract_tb(problem.__traceback__)
        line = next((f.lineno for f in reversed(frames) if Path(f.filename) == path), None)
        message = f"{type(problem).__name__}: {problem}"
        raise error("bad_kernels", message, Place(str(path), line or 0)) from None
