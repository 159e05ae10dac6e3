"""How long `foresign policy compare` takes, from the start of the installed command to its exit.

Each rule of each shipped pack is deleted in turn. So is every twentieth rule of a generated pack.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from foresign.policy.cedar.parser import parse_rules
from tests.rig import FORESIGN, Project, tool

SHIPPED_SECONDS, LARGE_SECONDS = 5, 30
TOOLS = 100


def without_each_rule(folder, every=1):
    for file in sorted(folder.rglob("*.cedar")):
        lines = file.read_text().splitlines(keepends=True)
        starts = [it.rule.line - 1 for it in parse_rules("".join(lines), folder, file.name)]
        for start, end in list(zip(starts, [*starts[1:], len(lines)], strict=True))[::every]:
            yield file.relative_to(folder), "".join(["// less one rule\n", *lines[:start], *lines[end:]])


def measure(name, project, target, *options, every=1):
    times, verdicts, examples, candidate = [], Counter(), [], project.root / "candidate"
    for file, text in without_each_rule(project.policies, every):
        shutil.copytree(project.policies, candidate, dirs_exist_ok=True)
        (candidate / file).write_text(text)
        command = [FORESIGN, "policy", "compare", "--candidate", candidate, "--json", "-c", project.config_file]
        started = time.perf_counter()
        found = json.loads(subprocess.run([*command, *options], capture_output=True, check=True).stdout)
        times.append(time.perf_counter() - started)
        verdicts[found["verdict"]] += 1
        examples += found["examples"]
    is_met = max(times) < target and not verdicts["undecided"]
    slowest = f"slowest {max(times):.1f} s (target {target}){'' if is_met else ' MISSED'}"
    said = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    assumed = f"{sum(bool(it['assumed_facts']) for it in examples)} of {len(examples)} examples assume facts"
    print(
        f"{name:10} {slowest}: {said}; {assumed}",
        flush=True,
    )
    return is_met


def large_pack():
    """A third of its rules apply to every tool, or to every one with a tag."""
    for at in range(TOOLS):
        yield f"""@id("may-{at}")
            permit (principal in Group::"team-{at % 7}", action == Action::"app.tool_{at}", resource)
            when {{ context.input.amount <= {100 + at} && context.input.key like "p{at}-*" }};"""
    for at in range(0, TOOLS, 3):
        yield f"""@id("ask-{at}") @require_approval("finance") @quorum("{1 + at % 2}")
            forbid (principal, action == Action::"app.tool_{at}", resource) when {{ context.input.amount > 50 }};"""
    for at in range(66):
        condition = [
            f'context.input.key like "*blocked-{at}*"',
            f'context.input has labels && context.input.labels.contains("label-{at}")',
            f'context.facts.hosts.contains("h{at}.example") && context.time.hour > {at % 23}',
        ][at % 3]
        scope = 'action in Action::"tag:write"' if at % 2 else "action"
        yield f'@id("never-{at}") forbid (principal, {scope}, resource == Server::"app") when {{ {condition} }};'


def main(root):
    met = []
    for name in "starter", "observe", "flow", "planned", "coding":
        (project := Project(root / name)).use_pack(name)
        met.append(measure(name, project, SHIPPED_SECONDS))
    (project := Project(root / "large")).policy('[tags]\nwrite = ["app.tool_*[02468]"]', cedar="\n".join(large_pack()))
    labels = {"type": "array", "items": {"type": "string"}}
    tools = [
        tool(f"tool_{at}", ["amount", "key"], amount="integer", key="string", labels=labels) for at in range(TOOLS)
    ]
    met.append(measure("200 rules", project, LARGE_SECONDS, "--catalogue", project.catalogue(app=tools), every=20))
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
