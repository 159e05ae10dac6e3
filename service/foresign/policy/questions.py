"""What another machine must look up for a call. It needs no parser and no policy to answer."""

import os

from foresign.model.text import JsonObject
from foresign.policy.fact import Subject
from foresign.policy.facts.git import working_folders
from foresign.policy.facts.paths import paths_of
from foresign.policy.shell.files import files_of
from foresign.policy.shell.of_call import script_of


def questions_about(subject: Subject) -> JsonObject:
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
