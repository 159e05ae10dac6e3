"""Have Go's sumdb packages check an export, checkpoints and proofs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.rig import Project

GOPATH = Path(os.environ.get("SUMDB_GOPATH", "/usr/share/gocode"))
RECEIPTS = 70


def main():
    if not shutil.which("go") or not (GOPATH / "src/golang.org/x/mod/sumdb").is_dir():
        return "Go's sumdb packages are missing: apt-get install golang-go golang-golang-x-mod-dev, or set SUMDB_GOPATH"
    with TemporaryDirectory() as name:
        folder, pairs = Path(name), []
        project, checker = Project(folder), folder / "check"
        environment = {**os.environ, "GO111MODULE": "off", "GOPATH": str(GOPATH), "GOCACHE": str(folder / "cache")}
        subprocess.run(
            ["go", "build", "-o", checker, Path(__file__).parent / "sumdb/main.go"], env=environment, check=True
        )
        for number in range(RECEIPTS):  # each receipt is itself logged, so the tree takes every size
            (folder / f"{number}.note").write_text(project.cli("audit", "checkpoint").out)
            earlier, receipt = folder / f"{number * 2 // 3}.note", folder / f"{number}.json"
            assert project.cli("audit", "prove", 37 % (number + 1), "--since", earlier, "-o", receipt).code == 0
            pairs += [earlier, receipt]
        assert project.verify().code == 0
        command = [checker, project.cli("audit", "key").out.strip(), folder / "export.jsonl", *pairs]
        subprocess.run(command, check=True)
        for file in folder / "export.jsonl", pairs[-1]:
            file.write_text((intact := file.read_text()).replace("receipt\\", "altered\\"))
            assert subprocess.run(command, capture_output=True).returncode == 1, f"Go accepted an altered {file.name}"
            file.write_text(intact)
    print(f"sumdb: accepts an export and {RECEIPTS} inclusion and consistency proofs, and rejects altered copies")
    return 0


if __name__ == "__main__":
    sys.exit(main())
