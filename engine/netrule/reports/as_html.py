"""One page that works offline. Its script fills the long tables from data, a page at a time."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from itertools import count
from typing import Any, BinaryIO

import jinja2
from markupsafe import Markup

from netrule.auditing.result import SEVERITIES, Audit, Finding
from netrule.drawing.svg import STYLE
from netrule.reports import wording
from netrule.reports.page_findings import Pictures, listed_findings, pictures_of
from netrule.text.inert import one_line
from netrule.text.plurals import counted


def write(audit: Audit, file: BinaryIO) -> None:
    listed = listed_findings(audit)
    pictures = pictures_of(audit, listed)
    checks = wording.groups_by_check(audit)
    style, script = _asset("page.css") + STYLE, _asset("page.js")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"line": one_line, "number": "{:,}".format, "counted": counted}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    pieces = environment.from_string(_asset("page.html")).generate(
        audit=audit,
        severities=SEVERITIES,
        asides=wording.asides(audit),
        structures=len({model.structure for model in audit.models}),
        checks=[
            (*key, wording.reason(audit, key[1]), sum(g.size for g in groups), len(groups))
            for key, groups in checks.items()
        ],
        quiet=sorted(audit.checks.keys() - {check for _, check in checks}),
        unlisted=sum(map(audit.total, SEVERITIES)) - sum(map(len, listed)),
        unpictured=pictures.left_out,
        pictures=(Markup(svg) for _, svg in pictures.drawn),
        data=_data(audit, list(checks), listed, pictures),
        style=Markup(style),
        script=Markup(script),
        hashes=[_hash(style), _hash(script)],
    )
    file.writelines(piece.encode() for piece in pieces)


def _data(
    audit: Audit,
    checks: Sequence[tuple[str, str]],
    listed: Sequence[Sequence[Finding]],
    pictures: Pictures,
) -> dict[str, Any]:
    """Return rows in which each text is an index into `texts`, since most of them repeat."""
    texts: dict[str, int] = defaultdict(count().__next__)
    numbers = {check: number for number, check in enumerate(checks)}
    paths = {model.model: model.path for model in audit.models}

    def finding(f: Finding) -> list[int | None]:
        return [texts[f.message], texts[f.help or ""], f.line, pictures.chosen.get(f)]

    return {
        "checks": [(severity, one_line(check)) for severity, check in checks],
        "models": [
            [texts[m.path], texts[m.format], texts[m.structure], m.ops, m.parameters, *m[-3:]]
            for m in audit.models
        ],
        "groups": [
            [numbers[g.severity, g.check], texts[g.path], g.size, list(map(finding, findings))]
            for g, findings in zip(audit.groups, listed, strict=True)
        ],
        "pictureSources": [texts[paths[model]] for model, _ in pictures.drawn],
        "texts": list(map(one_line, texts)),
    }


def _asset(name: str) -> str:
    return files("netrule.reports").joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
