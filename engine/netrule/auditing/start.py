"""Start an audit: settle its options, list its files, and start its workers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from netrule.arguments import PathLike, Paths, texts
from netrule.auditing.config import Config, find_config, read_config
from netrule.auditing.result import SEVERITIES, Audit
from netrule.catalog import log_of
from netrule.errors import error
from netrule.formats.listing import Listing, walk
from netrule.system.workers import FILES_PER_WORKER, Progress, Workers


def audit(
    *paths: PathLike,
    db: PathLike | None = None,
    rules: Paths = (),
    select: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    targets: Paths = (),
    weights: bool = False,
    parameters: Mapping[str, object] | None = None,
    baseline: PathLike | None = None,
    update_baseline: bool = False,
    fail_on: str | None = None,
    fill: str | Iterable[str] = (),
    config: PathLike | bool = True,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Check every model in files and folder trees. With `db`, keep their tables in that file.

    `config` is a file, True for the nearest one, or False for none. The other options add to it,
    except `select`, `baseline` and `fail_on`, which replace its own.
    """
    if not paths:
        raise error("bad_option", "an audit needs at least one file or folder")
    roots = list(map(Path, paths))
    if isinstance(config, bool):
        stated = find_config(roots) if config else Config()
    else:
        stated = read_config(Path(config))
    settings = replace(
        stated,
        rules=[*stated.rules, *texts(rules)],
        select=texts(select) or stated.select,
        ignore=[*(name for name in stated.ignore if name not in texts(select)), *texts(ignore)],
        targets=[*stated.targets, *texts(targets)],
        weights=weights or stated.weights,
        parameters={**stated.parameters, **(parameters or {})},
        baseline=os.fspath(baseline) if baseline else stated.baseline,
        fail_on=fail_on or stated.fail_on,
    )
    if settings.fail_on not in SEVERITIES:
        raise error("bad_option", f"a severity is one of {', '.join(SEVERITIES)}, not {fail_on}")
    if update_baseline and not settings.baseline:
        raise error("bad_option", "there is no baseline to update", help="name one with --baseline")
    catalog = None if db is None else Path(db)
    listings = _listings(roots, settings, catalog)
    with Workers(jobs, cluster, preload="netrule.auditing.reading") as workers:
        if not (catalog and catalog.exists()):
            # All must be read, so the workers can start while this process imports and compiles.
            workers.start(
                sum(len(listing.wanted) for listing in listings.values()), FILES_PER_WORKER
            )
        from netrule.auditing.run import Run

        run = Run(roots, listings, settings, catalog, workers, progress or (lambda *_: None))
        return run.result(texts(fill), update_baseline)


def _listings(roots: Sequence[Path], config: Config, db: Path | None) -> dict[Path, Listing]:
    listings = walk(roots, config.matcher(config.exclude) if config.exclude else None)
    # Besides being no model, the catalog would lose its lock if this process opened and closed it.
    for own in (db.resolve(), log_of(db.resolve())) if db else ():
        if listing := listings.get(own.parent):
            listing.wanted.discard(own.name)
            listing.stamps.pop(own.name, None)
    return listings
