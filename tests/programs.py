"""The programs that tests need, fetched from conda-forge into an ignored folder. Run it to fetch them ahead."""

import asyncio
import fcntl
import subprocess
import sys
from pathlib import Path

from foresign.policy.rego.binary import OPA_VERSION, install_from_conda_forge

TOOLS = Path(__file__).parent.parent / ".tools"
PINNED = {"opa": OPA_VERSION}


def prefix_of(package):
    return TOOLS / f"{package}-{PINNED[package]}"


def bin_of(package):
    if not (prefix_of(package) / ".complete").exists():
        subprocess.run([sys.executable, "-m", "tests.programs", package], check=True, cwd=TOOLS.parent)
    return prefix_of(package) / "bin"


def fetch(package):
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete := prefix_of(package) / ".complete").exists():
            asyncio.run(install_from_conda_forge([f"{package} =={PINNED[package]}"], prefix_of(package)))
            complete.touch()


if __name__ == "__main__":
    for name in sys.argv[1:] or PINNED:
        fetch(name)
