"""What another machine must look up for a call. It needs no parser and no policy to answer."""

import os

from foresign.facts.declared.git import working_folders
from foresign.facts.declared.paths import paths_of
from foresign.facts.fact import FactContext
from foresign.facts.shell.files import files_of
from foresign.facts.shell.of_call import script_of
from foresign.model.text import JsonObject


def questions_about(subject: FactContext) -> JsonObject:
    script = subject.once(script_of)
    files = list(files_of(script.files, subject.where)) if script else []
    # After a symlink, `..` leads somewhere else than it reads.
    listed = subject.call.arguments.get("paths")
    written = [
        *(it.path for it in files),
        *(it for it in (listed if isinstance(listed, list) else ()) if isinstance(it, str)),
    ]
    as_written = {it: os.path.normpath(it) for it in written if ".." in it}
    return {
        "paths": {**{it: it for it in subject.once(paths_of).readings}, **as_written},
        "globs": sorted({os.path.normpath(it.path) for it in files if it.expands}),
        "folders": sorted(set(working_folders(subject, script))),
    }
