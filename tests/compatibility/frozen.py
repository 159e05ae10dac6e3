"""Opening a folder that a release wrote, and what must hold of every such folder."""

import csv
import json
import shutil
from datetime import datetime

from foresign import __version__
from tests.rig import ManualClock


def install(folder, project, tools):
    """Give the project that state and pack. Return its upstreams, by name."""
    shutil.copytree(folder / "state", project.config.state_dir)
    shutil.rmtree(project.policies)
    shutil.copytree(folder / "policies", project.policies)
    return {name: project.upstream(name, *definitions) for name, definitions in tools.items()}


def clock_at(record):
    clock = ManualClock()
    clock.now = datetime.fromisoformat(json.loads(record["body"])["time"])
    return clock


def assert_exports_keep_every_column_and_field(folder, project):
    for kind in "csv", "ocsf":
        assert project.cli("audit", "export", "--format", kind, "-o", project.root / f"log.{kind}").code == 0
        then, now = _rows(folder / f"log.{kind}"), _rows(project.root / f"log.{kind}")
        assert [{name: new[name] for name in old} for new, old in zip(now[: len(then)], then, strict=True)] == then


def _rows(file):
    with file.open(encoding="utf-8-sig", newline="") as text:
        lines = (line.replace(f'"version":"{__version__}"', '"version":"0.1.0"') for line in text)  # the exporter's
        return list(csv.DictReader(lines) if file.suffix == ".csv" else map(json.loads, lines))
