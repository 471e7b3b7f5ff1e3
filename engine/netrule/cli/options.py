"""The options that several commands share, and their parsing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import click

import netrule
from netrule.cli.output import say
from netrule.errors import error

if TYPE_CHECKING:
    from netrule.catalog.reader import Catalog
    from netrule.model import InputType, Model

type Texts = tuple[str, ...]
type Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def flag(name: str, help: str) -> Decorator:
    return click.option(name, is_flag=True, help=help)


def unless_off(name: str, help: str) -> Decorator:
    return click.option(f"--{name}/--no-{name}", default=True, show_default=True, help=help)


def file(*names: str, help: str, metavar: str = "FILE") -> Decorator:
    return click.option(*names, type=Path, metavar=metavar, help=help)


def out(metavar: str, help: str = "The file to write.") -> Decorator:
    return click.option("-o", "--out", type=Path, required=True, metavar=metavar, help=help)


def choice(name: str, *values: str, help: str | None = None) -> Decorator:
    """The first value is the default."""
    kind = click.Choice(values)
    return click.option(name, type=kind, default=values[0], show_default=True, help=help)


def repeatable(*names: str, metavar: str, help: str) -> Decorator:
    return click.option(*names, multiple=True, metavar=metavar, help=f"{help} Repeatable.")


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, add: add(inner), reversed(options), command)


model = click.argument("model", type=Path, help="A net's file, or its folder.")
model_or_tree = click.argument(
    "model", type=Path, help="A net's file, its folder, or a tree of models."
)
paths = click.argument(
    "paths",
    type=Path,
    nargs=-1,
    required=True,
    metavar="PATH...",
    help="Models, or folder trees of them.",
)
ports = _together(
    repeatable(
        "--input", "inputs", metavar="NAME=1,3,224,224[:DTYPE]", help="A fed blob and its shape."
    ),
    repeatable(
        "--output",
        "outputs",
        metavar="NAME",
        help="A blob to take in place of the declared outputs.",
    ),
)
loading = _together(
    file("--init", help="The init net, if not the one beside the net."),
    ports,
    flag("--strict", "Refuse unused inputs, and undefined inputs and outputs."),
)
arrays = file("--inputs", "arrays", metavar="IN.npz", help="Values of inputs, by name.")
kernels = file(
    "--kernels", metavar="FILE.py", help="Python to run first, which calls register_kernel."
)
settings = repeatable(
    "--set", "settings", metavar="NAME=VALUE", help="The value of a rule file's parameter."
)
rule_files = _together(
    click.option(
        "--rules",
        type=Path,
        multiple=True,
        metavar="FILE",
        help="A rule file of your own. Repeatable.",
    ),
    settings,
)
workers = _together(
    click.option(
        "-j",
        "--jobs",
        type=int,
        metavar="N",
        help="How many processes.  [default: up to one a core]",
    ),
    click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler whose workers to use."),
)


def load_model(path: Path, init: Path | None, inputs: Texts, outputs: Texts, strict: bool) -> Model:
    types = dict(map(_parse_input, inputs))
    return netrule.load(path, init, inputs=types, outputs=outputs or None, strict=strict)


def load_models(
    paths: Sequence[Path],
    init: Path | None,
    inputs: Texts,
    outputs: Texts,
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


def catalog_among(paths: Sequence[Path], *model_options: object) -> Catalog | None:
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


def parse_settings(settings: Texts) -> dict[str, str]:
    parts = [setting.partition("=") for setting in settings]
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
