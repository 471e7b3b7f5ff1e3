"""Audits for the tests of reports: a real one with awkward names, and made-up ones of any size."""

import io
from dataclasses import replace
from itertools import groupby, islice

import netrule
from netrule.auditing.result import SEVERITIES, Check, Counts, Finding, Group
from netrule.reports import write_report

AWKWARD = '=</script><img src=x onerror="window.hit=1">\'&amp;{0}[a](b)\n\x1b[2J\udcff'
FOLDER = '=<b>"a" #1?%41\n\udcfe'


def awkward_audit(root):
    """Two copies of a net with an undefined input and an unknown op, and a sound net."""
    for folder, is_sound in ((FOLDER, False), ("copy", False), ("sound", True)):
        net = netrule.NetBuilder("net")
        x = net.op("Relu", net.input("x", (1, 3)), "t")
        if not is_sound:
            x = net.op(AWKWARD, net.op("Add", [x, AWKWARD], "u"), "y", k=AWKWARD)
        net.output(x)
        net.build().save(root / folder, text=folder == "copy")
    checks = ["undefined_input", "unknown_op"]
    return netrule.audit(".", select=checks, config=False, jobs=1)


def with_findings(audit, counts):
    """Return the audit with `counts[severity, check, path]` made-up findings as its own."""
    keys = sorted(counts, key=lambda key: (SEVERITIES.index(key[0]), *key[1:]))

    def findings():
        for severity, check, path in keys:
            for i in range(counts[severity, check, path]):
                about = (f"message {i}", f"mend {check}", None, None, None, "same", None, None)
                yield Finding(check, severity, path, None, *about)

    groups = [
        Group(check, severity, path, counts[severity, check, path], list(islice(run, 3)))
        for (check, severity, path), run in groupby(findings(), lambda finding: finding[:3])
    ]
    checks = {check: Check(check, severity, f"Why {check}.") for severity, check, _ in keys}
    return replace(
        audit, checks=checks, groups=groups, findings=findings, counts=Counts(3, 0, 0, 0, 2, 1)
    )


def report(audit, format):
    file = io.BytesIO()
    write_report(audit, format, file)
    return file.getvalue().decode()
