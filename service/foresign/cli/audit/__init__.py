"""foresign audit"""

from foresign.cli.audit import export, keep, read, verify
from foresign.cli.common import group

app = group("Read, export and verify the signed log.")
for command in (
    read.key,
    read.checkpoint,
    read.tail,
    export.export,
    export.prove,
    verify.verify,
    verify.verifier,
    keep.rotate_key,
    keep.erase,
):
    app.command()(command)
