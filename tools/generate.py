"""Rebuild the files made from `schema/` and `rules/`. A test fails when one is stale."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from grpc_tools import protoc

from netrule.catalog.layout import own_tables
from netrule.graph.signatures import FORMATS, Signature, builtin_signatures
from netrule.graph.tables import tables
from netrule.language.library import builtin_library
from netrule.language.outline import Chunk
from netrule.ops.registry import find_kernel
from onnx_schemas import onnx_schemas
from onnx_types import onnx_types

ROOT = Path(__file__).resolve().parents[1]


def generated() -> dict[Path, bytes]:
    pages = {"tables": _tables_page(), "ops": _ops_page(), "rules": _rules_page()}
    files = {ROOT / "docs" / f"{name}.md": text.encode() for name, text in pages.items()}
    files[ROOT / "schema" / "onnx_schemas.json"] = onnx_schemas().encode()
    files[ROOT / "schema" / "onnx_types.json"] = onnx_types().encode()
    return files | {ROOT / "schema" / f"{name}.desc": _descriptor(name) for name in FORMATS}


def _descriptor(name: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "descriptor")
        protoc.main(["protoc", f"-I{ROOT / 'schema'}", f"-o{target}", f"{name}.proto"])
        return target.read_bytes()


def _page(title: str, source: str, *blocks: str) -> str:
    note = f"<!-- Generated from {source} by tools/generate.py. -->"
    return "\n\n".join([f"# {title}", note, *blocks]) + "\n"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _code(items: Iterable[object]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def _tables_page() -> str:
    blocks = [
        "The types `model`, `net`, `op`, `blob` and `port` are BIGINT ids. They are unique across "
        "the models of a query, so a join on one needs no join on `model`. The relations of the "
        "[built-in rules](rules.md) can be queried too."
    ]
    for name, table in (tables() | own_tables()).items():
        rows = ((f"`{column}`", type, doc) for column, (type, doc) in table.columns.items())
        heading = f"## {name}" + " (view)" * bool(table.sql) + " (on request)" * table.on_request
        heading += " (only in a catalog)" * (name in own_tables())
        blocks += [heading, table.doc, _table(("Column", "Type", "Meaning"), rows)]
    return _page("Tables", "schema/tables.toml and catalog.toml", *blocks)


def _ops_page() -> str:
    signatures = sorted(builtin_signatures().values(), key=lambda signature: signature.kind)
    return _page(
        "Ops",
        "schema/ops",
        "Rules and kernels are written against these kinds. `b?` is optional, and `xs*` stands for "
        "any number. A kind with no types in either format exists only inside the executor, or is "
        "one of the Standard kinds, which cover the rest of ONNX. Any other op type loads as an "
        "opaque op. [schema/ops/README.md](../schema/ops/README.md) says how to "
        "add one.",
        _table(
            ("Kind", "Caffe2 types", "ONNX types", "Arguments", "Meaning"), map(_op_row, signatures)
        ),
    )


def _op_row(signature: Signature) -> list[str]:
    inputs, outputs = (", ".join(map(str, s)) for s in (signature.inputs, signature.outputs))
    types = (
        ", ".join(dict.fromkeys(type for spelling in spellings for type in spelling.types))
        for spellings in map(signature.spellings.__getitem__, ("caffe2", "onnx"))
    )
    args = (
        f"{name}: {type}" if default is None else f"{name}={default!r}"
        for name, (type, default) in signature.args.items()
    )
    runs = find_kernel(signature.kind) or signature.interface
    usage = f"`{signature.kind}({inputs})` → `{outputs or '()'}`"
    return [usage, *types, _code(args), signature.doc + ("" if runs else " No kernel of our own.")]


def _rules_page() -> str:
    blocks = [
        "`--rules` takes the name of any pack, rewrite or check here, and `--skip` that of a "
        "rewrite or check. A rule file uses those of `NAME.rules` after `import NAME`. The "
        "`.cases` file beside each shows where its rules fire, and where they do not."
    ]
    for file in sorted(builtin_library().files.values(), key=lambda file: file.path.name):
        chunks = file.of("pack") + file.of("param", "rewrite", "check", "relation")
        rows = ((chunk.keyword, f"`{_heading(chunk)}`", chunk.doc) for chunk in chunks)
        link = f"## [{file.path.name}](../rules/{file.path.name})"
        blocks += [link, _table(("", "Name", "Meaning"), rows)]
    return _page("Built-in rules", "rules/*.rules", *blocks)


def _heading(chunk: Chunk) -> str:
    text = chunk.text.removeprefix(chunk.keyword).strip()
    if chunk.keyword == "relation":
        return text[: text.index(")") + 1]
    return text.splitlines()[0].removesuffix(":")


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_bytes(content)
