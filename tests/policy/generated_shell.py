"""Random scripts, and what real shells make of them. Their only programs are recorders, which note their arguments.

Run this with a count for a longer search than the test suite's.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from foresign.facts.shell.script import Standing
from foresign.facts.shell.syntax import read
from foresign.facts.shell.usage import Role

RECORDERS = "ra", "rb", "rc", "rd"
WORDS = [
    *[
        "a",
        "b-c",
        "'x y'",
        '"x y"',
        "''",
        r"a\ b",
        "a'b'\"c\"",
        r'"a\"b"',
        r"$'a\x41'",
        "{p,q}r",
        "a{}",
        "a#b",
        "é",
        "-f",
    ],
    *[
        "'$(rd q)'",
        r'"\$(rd q)"',
        "'; rd q'",
        "a\\\nb",
        "x=y",
        "]",
        "}",
        "!",
        "if",
        "done",
        '"a\nb"',
        "$v",
        '"$v"',
        "${v}x",
    ],
]
SHAPES = [
    *[
        "@; @",
        "@ && @",
        "@ || @",
        "@ | @",
        "@\n@",
        "@ &&\n@",
        "@ # rd q\n@",
        "( @ )",
        "{ @; }",
        "{ @; } > out",
        "@ & wait",
    ],
    *[
        "if @; then @; else @; fi",
        "for v in p 'q r'; do @; done",
        "case a in a|b) @;; *) @;; esac",
        "v=w; @",
        "v=w && @",
    ],
    *[
        "until true; do @; done",
        "echo $( @ )",
        'echo "a $( @ ) b"',
        "cat <( @ )",
        "cd sub && @",
        "cd sub; @",
        "w=$( @ )",
    ],
    *[
        "% > out",
        "% 2>&1 more",
        "% >> out --force",
        "> out %",
        "w=1 %",
        "! %",
        "% <<< text",
        "[ -d sub ] && @",
        "% &> out",
    ],
    *["env w=1 %", "timeout 5 %", "nice -n 1 %", "command %", "echo | xargs %", r"find . -name sub -exec % \;"],
    *[
        "bash -c 'ra b; rb'",
        "sh -ec \"rc 'x y'\"",
        "echo `rb a`",
        "echo `rb \\`rc\\``",
        'echo "${u:-`rb`}"',
        "echo ${u:-$(rc)}",
    ],
    *[
        "cat <<E\n$(rb) `rc`\n  $(rd)\nE\n@",
        "cat <<'E'\n$(rd q)\nE\n@",
        "cat <<-E > out\n\t$(ra)\n\tE\n@",
        "bash <<E\nrb\nE\n@",
    ],
    *["cat <<E | %\ntext\nE\n@", "cat <<E && %\ntext\nE\n@", "[[ -d sub && -n a ]] && @"],
]
SPLINTERS = [
    *"\n\n;&|()<>{}'\"`\\$# \t\r=!",
    "\\\n",
    "$(",
    "<<E",
    "E",
    "\nE\n",
    " ra ",
    "rb",
    "&&",
    "${",
    "$v",
    "[ ",
    " ]",
]


def generate(seed, *, mangled):
    rng = random.Random(seed)

    def simple():
        return " ".join([rng.choice(RECORDERS), *rng.choices(WORDS, k=rng.randrange(3))])

    def script(depth):
        if depth == 0 or rng.random() < 0.2:
            return simple()
        return "".join(script(depth - 1) if it == "@" else simple() if it == "%" else it for it in rng.choice(SHAPES))

    text = script(rng.randrange(1, 4))
    for _ in range(rng.randrange(1, 3) * mangled):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(SPLINTERS) + text[at + rng.randrange(2) :]
    return text


class Shells:
    def __init__(self, folder):
        self.bin, self.work, self.log = folder / "bin", folder / "work", folder / "log"
        self.bin.mkdir()
        for name in "bash", "sh", "cat", "env", "timeout", "nice", "xargs", "find":
            (self.bin / name).symlink_to(shutil.which(name))
        for name in RECORDERS:
            (self.bin / name).write_text(f'#!/bin/sh\nprintf "%s\\0" {name} "$@" > "{self.log}/$$"\n')
            (self.bin / name).chmod(0o755)

    def run(self, shell, text):
        """Return the recorders' calls, and the files that were written."""
        for folder in self.work, self.log:
            shutil.rmtree(folder, ignore_errors=True)
        (self.work / "sub").mkdir(parents=True)
        self.log.mkdir()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        environment = {"PATH": str(self.bin), "HOME": str(self.work)}
        command = [self.bin / shell, "-c", "--", text]
        with subprocess.Popen(command, cwd=self.work, env=environment, start_new_session=True, **pipes) as process:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=3)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        calls = [it.read_bytes().decode(errors="replace").split("\0")[:-1] for it in self.log.iterdir()]
        return list(filter(None, calls)), {
            str(it.relative_to(self.work)) for it in self.work.rglob("*") if it.is_file()
        }

    def compare(self, text):
        """Return "clear" or "opaque", and whatever a shell did that a clear reading left out."""
        script = read([text], frozenset(["."]))
        if script.doubts or any(it.standing is Standing.UNSEEN for it in script.commands):
            return "opaque", []
        commands = [[word.text if word.is_known else None for word in it.words] for it in script.commands]
        changed = {
            os.path.normpath(os.path.join(folder, it.word.text))
            for it in script.files
            if it.role is Role.CHANGE
            for folder in it.folders
        }
        calls, written = self.run("bash", text)
        programs, has_process_id = (
            {it[0] for it in commands},
            any(sign in text for sign in ("$$", "$#", "${$}", "${#}")),
        )
        missed = [it for it in calls if it not in commands and not (has_process_id and it[0] in programs)]
        missed += [] if has_process_id else sorted(written - changed)
        return "clear", missed + [["sh", *it] for it in self.run("sh", text)[0] if it[0] not in programs]


def search(folder, seeds):
    shells, verdicts, faults = Shells(folder), Counter(), {}
    for seed in seeds:
        verdict, missed = shells.compare(text := generate(seed, mangled=seed % 3 > 0))
        verdicts[verdict] += 1
        faults |= {text: missed} if missed else {}
    return verdicts, faults


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        verdicts, faults = search(Path(scratch), range(int(sys.argv[1])))
    print(*(f"{text!r}: {missed}" for text, missed in faults.items()), sep="\n")
    print(f"{verdicts['clear']:,} scripts read as clear, {verdicts['opaque']:,} as opaque; {len(faults)} misread")
    sys.exit(bool(faults))
