"""Finding OPA, and installing the pinned build."""

import os
import shutil
import tempfile
from pathlib import Path

from foresign.errors import ForesignError

OPA_VERSION = "1.17.0"


def installed_opa() -> Path:
    data_home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return data_home / "foresign" / f"opa-{OPA_VERSION}"


def find_opa(configured: Path | None) -> Path:
    if configured:
        if not shutil.which(configured):
            raise ForesignError(f"policy.opa_binary: {configured} is not a program")
        return configured
    if found := shutil.which("opa") or shutil.which(installed_opa()):
        return Path(found).absolute()
    raise ForesignError(
        "the pack has Rego files, and there is no OPA on this machine to check or run them",
        advice="run `foresign opa install`, put `opa` on PATH, or set policy.opa_binary",
    )


async def install_from_conda_forge(specs: list[str], prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise ForesignError(
            "fetching OPA needs the `opa` extra",
            advice="install Foresign with `[opa]`, or run `pip install py-rattler`",
        ) from None
    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)
    except Exception as error:  # rattler's errors have no common base class
        cause = str(error).partition("\n")[0]
        raise ForesignError(f"{', '.join(specs)} could not be fetched from conda-forge: {cause}") from None


async def install_opa() -> Path:
    target = installed_opa()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as prefix:
        await install_from_conda_forge([f"opa =={OPA_VERSION}"], Path(prefix))
        # A copy, because the installer hard-links to a cache that other programs share.
        os.replace(shutil.copy(Path(prefix, "bin/opa"), prefix), target)
    return target
