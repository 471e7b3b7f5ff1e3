"""The options that several commands share, and their parsing."""

from __future__ import annotations

from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import netrule
from netrule.cli.output import say
from netrule.errors import error

if TYPE_CHECKING:
    from netrule.catalog.reader import Catalog
    from netrule.model import InputType, Model

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A net's file, or its folder.")]
ModelOrTree = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A net's file, its folder, or a tree of models.")
]
Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Models, or folder trees of them.")
]
Init = Annotated[
    Path | None,
    typer.Option("--init", metavar="FILE", help="The init net, if not the one beside the net."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", metavar="NAME=1,3,224,224[:DTYPE]", help="A fed blob and its shape. Repeatable."
    ),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option(
        "--output",
        metavar="NAME",
        help="A blob to take in place of the declared outputs. Repeatable.",
    ),
]
Arrays = Annotated[
    Path | None, typer.Option("--inputs", metavar="IN.npz", help="Values of inputs, by name.")
]
RuleFiles = Annotated[
    list[Path] | None,
    typer.Option("--rules", metavar="FILE", help="A rule file of your own. Repeatable."),
]
TextOrJson = StrEnum("TextOrJson", ["text", "json"])
Strict = Annotated[
    bool, typer.Option("--strict", help="Refuse unused inputs, and undefined inputs and outputs.")
]
Jobs = Annotated[
    int | None,
    typer.Option("-j", "--jobs", help="How many processes.  [default: up to one a core]"),
]
Cluster = Annotated[
    str | None,
    typer.Option("--cluster", metavar="ADDRESS", help="A Dask scheduler whose workers to use."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE", help="The value of a rule file's parameter. Repeatable."
    ),
]


def load_model(
    path: Path, init: Path | None, inputs: list[str] | None, outputs: list[str] | None, strict: bool
) -> Model:
    types = dict(map(_parse_input, inputs or ()))
    return netrule.load(path, init, inputs=types, outputs=outputs, strict=strict)


def load_models(
    paths: list[Path],
    init: Path | None,
    inputs: list[str] | None,
    outputs: list[str] | None,
    strict: bool,
) -> list[Model]:
    """Return every model under `paths`, or the one that the other options are for."""
    if init or inputs or outputs or strict:
        if len(paths) > 1:
            raise error("bad_option", "--init, --input, --output and --strict take one model")
        return [load_model(paths[0], init, inputs, outputs, strict)]
    models, skipped = netrule.load_all(*paths)
    for reason in skipped:
        say(reason)
    return models


def may_be_tree(path: Path, out: Path, *model_options: object) -> bool:
    """Whether the arguments leave room for many models. Any option for one model rules it out."""
    return path.is_dir() and out.suffix.lower() != ".onnx" and not any(model_options)


def catalog_among(paths: list[Path], *model_options: object) -> Catalog | None:
    """Return the catalog that `paths` names, if it names one."""
    catalogs = [path for path in paths if _is_database(path)]
    if catalogs and (len(paths) > 1 or any(model_options)):
        message = "a catalog is queried alone, and without the options for one model"
        raise error("bad_option", message, str(catalogs[0]))
    return netrule.Catalog(catalogs[0]) if catalogs else None


def _is_database(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(12)[8:] == b"DUCK"
    return False


def parse_settings(settings: list[str] | None) -> dict[str, str]:
    parts = [setting.partition("=") for setting in settings or ()]
    for name, equals, _ in parts:
        if not equals:
            raise error("bad_option", f'--set takes NAME=VALUE, not "{name}"')
    return {name.strip(): value for name, _, value in parts}


def _parse_input(text: str) -> tuple[str, InputType]:
    name, equals, type = text.rpartition("=")
    if not equals:
        return text, None
    sizes, _, dtype = type.partition(":")
    words = [word.strip() for word in sizes.strip("[]() ").split(",") if word.strip()]
    if not all(word.isdecimal() or word in ("?", "N", "-1") for word in words):
        message = f'--input takes a name and a shape, as in data=1,3,224,224:float32, not "{text}"'
        raise error("bad_option", message)
    shape = tuple(int(word) if word.isdecimal() else None for word in words)
    return name, netrule.TensorType(dtype.strip().lower(), shape) if dtype.strip() else shape
