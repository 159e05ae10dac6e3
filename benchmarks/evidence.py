"""Time and memory of export, verify and replay, through the installed command, on logs of two sizes."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.logs import grow
from foresign.telemetry import configure_logging
from tests.rig import FORESIGN, Project

# A child's peak memory starts at its parent's, so a small process stands between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def measure(project, label, records, *arguments):
    started = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-S", "-c", PEAK, FORESIGN, *arguments], cwd=project.folder)
    seconds = time.perf_counter() - started
    print(f"| {label} | {records:,} | {seconds:.1f} | {records / seconds:,.0f} | {int(peak) / 1024:.0f} |", flush=True)


def main():
    configure_logging("error")
    print("| Command | Records | Seconds | Records a second | Peak MB |\n|---|---|---|---|---|")
    for records in map(int, sys.argv[1:] or [200_000, 1_000_000]):
        with TemporaryDirectory() as folder:
            project = Project(Path(folder))
            project.use_pack()
            grow(project, records)
            for name in "jsonl", "csv", "ocsf", "html":
                measure(project, f"export, {name}", records, "audit", "export", "--format", name, "-o", f"log.{name}")
            measure(
                project, "verify", records, "audit", "verify", "log.jsonl", "--key", project.cli("audit", "key").out
            )
            measure(
                project, "replay (decisions)", records // 2, "policy", "replay", "--candidate", "policies", "--json"
            )


if __name__ == "__main__":
    main()
