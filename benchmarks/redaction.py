"""The detectors' speed, recall and false finds, beside those of gitleaks if it is on PATH.

The ordinary text is what the project's set-up has installed: Python and JavaScript source, and lock files. Logs are
made up. Folders of tests are left out, as they hold valid cards and keys on purpose. Every find of a credential, card
or IBAN in the rest counts as false, even the password in an example.
"""

import json
import random
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

import re2

from foresign.facts.sensitive.scanner import BUILT_IN, Detectors
from tests.programs import fetched
from tests.rig import ROOT
from tests.sensitive.samples import samples, spell

MEGABYTES_OF_EACH = 40


def ordinary():
    def sample(folder, *endings):
        files = sorted(it for it in folder.rglob("*") if it.suffix in endings and it.is_file())
        files = [it for it in files if "tests" not in it.relative_to(folder).parts]
        random.Random(0).shuffle(files)
        room = MEGABYTES_OF_EACH * 10**6
        for file in files:
            if (room := room - file.stat().st_size) > 0:
                yield file.read_text("utf-8", "replace")

    def log_line(rng):
        ids = spell(f"request={uuid.UUID(int=rng.getrandbits(128))} trace=<h32> at=17<d11> span=<d18> bytes=<d5>", rng)
        return spell("2026-12-01T10:00:00Z INFO 10.0.<d2>.7 GET /v1/tokens/<d9>", rng) + f" {ids} took={rng.random()}"

    rng, modules = random.Random(0), fetched("real-servers") / "node_modules"
    return {
        "Python": list(sample(Path(re2.__file__).parents[1], ".py")),
        "JavaScript, JSON and Markdown": list(sample(modules, ".js", ".ts", ".json", ".md")),
        "Lock files": [
            it.read_text() for it in (ROOT / "requirements.lock", modules / ".package-lock.json") if it.exists()
        ],
        "Logs": ["\n".join(log_line(rng) for _ in range(5000)) for _ in range(10)],
    }


def gitleaks(texts):
    """The positions of the texts that it finds something in, once for each find."""
    with TemporaryDirectory() as folder:
        (files := Path(folder, "files")).mkdir()
        for position, text in enumerate(texts):
            (files / f"{position}.txt").write_text(text)
        report = Path(folder, "report.json")
        command = ["gitleaks", "detect", "--no-git", "--source", files, "--report-path", report, "--exit-code", "0"]
        subprocess.run(command, check=True, capture_output=True)
        return [int(Path(it["File"]).stem) for it in json.loads(report.read_text())]


def main():
    scanner, has_peer = Detectors({}).scanner(frozenset(BUILT_IN)), bool(shutil.which("gitleaks"))
    print("| Text | MB | MB a second | False finds | For each 2 MB | Those of gitleaks |\n|---|--:|--:|--:|--:|--:|")
    for name, texts in ordinary().items():
        size, began = sum(len(it.encode()) for it in texts) / 10**6, time.process_time()
        counts = [scanner.mask(text).counts for text in texts]
        seconds, false = time.process_time() - began, sum(it.total() - it["email"] for it in counts)
        peer = len(gitleaks(texts)) if has_peer else "not run"
        print(f"| {name} | {size:.1f} | {size / seconds:.0f} | {false} | {false / size * 2:.2f} | {peer} |", flush=True)

    planted = [it for seed in range(5) for it in samples(seed)]
    missed = [
        name for name, kind, text, part in planted if not (it := scanner.mask(text)).counts[kind] or part in it.value
    ]
    print(f"\nMasked: {len(planted) - len(missed):,} of {len(planted):,} samples", *sorted(set(missed)), sep="\n")
    credentials = [text for _, kind, text, _ in planted if kind == "credential"]
    if has_peer:
        print(f"Of {len(credentials):,} credentials, gitleaks finds {len(set(gitleaks(credentials))):,}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
