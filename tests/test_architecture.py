"""docs/architecture.md says what is so."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
ENGINE = ROOT / "engine" / "netrule"
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")


def layers():
    rows = re.findall(r"^\| (`.*?) \|", PAGE.split("## ")[1], re.MULTILINE)
    return {part: n for n, row in enumerate(rows) for part in re.findall(r"`(\w+)", row)}


def modules():
    """Yield each module with the part that it is in."""
    for path in ENGINE.rglob("*.py"):
        part = path.relative_to(ENGINE).parts[0].removesuffix(".py")
        if not part.startswith("__"):
            yield path, part


def test_the_paths_that_it_names_exist():
    paths = re.findall(r"`(?:python )?(?!\.\.)([\w./]+(?:/|\.py|\.toml|\.json|\.rules))`", PAGE)
    assert len(paths) > 30
    assert [
        path for path in paths if not ((ROOT / path).exists() or (ENGINE / path).exists())
    ] == []


def test_it_lists_every_part():
    assert {part for _, part in modules()} == layers().keys()


def test_imports_point_one_way():
    layer, wrong = layers(), []
    for path, part in modules():
        for statement in ast.parse(path.read_bytes()).body:
            if isinstance(statement, ast.ImportFrom) and statement.module.startswith("netrule."):
                used = statement.module.split(".")[1]
                if layer[used] > layer[part] or {part, used} == {"formats", "language"}:
                    wrong.append(f"{path.relative_to(ENGINE)} imports {statement.module}")
    assert wrong == []
