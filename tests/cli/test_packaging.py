import os
import subprocess
import sys
import zipfile

import pytest

from tests.rig import FORESIGN, ROOT

pytestmark = pytest.mark.slow


def test_the_demo_runs_from_the_built_wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    environment = {"PYTHONPATH": str(tmp_path / "site"), "PATH": ""}

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    packs = python("-c", "from foresign.setup.project import *; print(*map(pack_folder, PACKS))").split()
    assert all(folder.startswith(str(tmp_path / "site")) for folder in packs)
    shown = python("-m", "foresign", "demo")
    for expected in ("ALLOW", "DENY", "is approved", "Verified: ", "it was altered"):
        assert expected in shown


def test_opa_install_fetches_a_build_that_serve_then_finds(rego):
    rego.config_file.write_text("")
    environment = {**os.environ, "XDG_DATA_HOME": str(rego.root), "PATH": ""}
    for command in (["opa", "install"], ["serve"]):
        done = subprocess.run([FORESIGN, *command], cwd=rego.folder, env=environment, stdin=subprocess.DEVNULL)
        assert done.returncode == 0
    assert rego.records("policy")[0]["languages"] == ["rego"]
