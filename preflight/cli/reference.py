"""`probes` and `matrix`."""

from __future__ import annotations

import sys

from preflight import settings
from preflight.cli import console
from preflight.cli.arguments import Flags, is_json
from preflight.errors import UsageError
from preflight.messages import sentences, tr
from preflight.messages.phrases import did_you_mean
from preflight.settings.values import probe_part
from preflight.system import process


def probes(flags: Flags, ids: list[str]) -> int:
    from preflight.report import reference

    try:
        patterns = [probe_part(each) for each in settings.probe_patterns(ids)]
    except ValueError as error:
        raise UsageError(str(error)) from None
    with console.output_in(flags):
        console.show(reference.probes(patterns, is_json(flags), console.style_for(sys.stdout).width))
    return 0


def matrix(flags: Flags, names: list[str]) -> int:
    from compat_matrix.rows import TABLES
    from compat_matrix.subjects import about, subjects
    from compat_matrix.versions import normalised
    from preflight.report import reference

    as_json, named = is_json(flags), flags.get("package", ())
    found = settings.load({}, process.original_environment(), process.working_directory()).policy.matrix
    tables = {name: found.rows(kind) for name, kind in TABLES.items()}
    known = sorted({name for rows in tables.values() for row in rows for name in subjects(row)})
    # A word that is both, as torch_npu is, names the table only when it is spelled as the table is.
    chosen = [word.lower() for word in names if word.lower() in TABLES]
    packages = []
    for word in [*(word for word in names if word.lower() not in TABLES), *named]:
        if normalised(word) in known:
            packages.append(normalised(word))
        elif word not in named and word.lower().replace("-", "_") in TABLES:
            chosen.append(word.lower().replace("-", "_"))
        else:
            near = did_you_mean(word, known if word in named else [*TABLES, *known], cutoff=0)
            raise UsageError(sentences(tr("The matrix has no table {name}, and no row about it.", name=word), near))
    shown = {name: about(tables[name], packages) if packages else tables[name] for name in chosen or TABLES}
    with console.output_in(flags):
        console.show(reference.tables({name: rows for name, rows in shown.items() if rows}, as_json))
    return 0
