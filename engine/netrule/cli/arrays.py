"""Named arrays in `.npz` files."""

import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from netrule.errors import error, unreadable
from netrule.formats.atomic import write_files
from netrule.graph.tensors import Array, Quantized


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except OSError as problem:
        raise unreadable(problem, path) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as problem:
        help = 'write one with numpy.savez("inputs.npz", data=array)'
        raise error(
            "bad_input", f"this is not an .npz file of arrays: {problem}", str(path), help
        ) from None


def write_arrays(path: Path, values: Mapping[str, Any], sources: Collection[Path]) -> None:
    """Write each value under its name. A quantized one adds `NAME.scale` and `NAME.zero_point`."""
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if isinstance(value, Quantized):
            parts = {"": value.data, ".scale": value.scale, ".zero_point": value.zero_point}
            arrays |= {name + suffix: np.asarray(part) for suffix, part in parts.items()}
        elif not isinstance(value, np.ndarray):
            raise error("bad_output", f'"{name}" is no tensor', help="choose outputs with --output")
        elif "\0" in name or name != name.encode(errors="ignore").decode():
            raise error("bad_output", f'an .npz file cannot hold the name "{name}"', str(path))
        else:
            arrays[name] = np.array(value.tolist()) if value.dtype == object else value

    # numpy.savez takes names as keywords, so it cannot write one called "file".
    def write(file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)

    write_files({path: write}, sources)
