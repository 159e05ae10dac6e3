"""foresign audit"""

from foresign.cli.audit import export, keep, read, search, verify
from foresign.cli.common import group

app = group("Search, export and verify the signed log.")
for command in (
    read.key,
    read.checkpoint,
    read.tail,
    search.search,
    search.timeline,
    export.export,
    export.prove,
    verify.verify,
    verify.verifier,
    keep.rotate_key,
    keep.erase,
    search.reindex,
):
    app.command()(command)
