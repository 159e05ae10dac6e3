"""Reports as Markdown. Text from an agent or a tool is always quoted, so it cannot pose as part of the report."""

import json
import re
from typing import Any

from foresign.model.text import JsonObject, visible


def _fence(text: str, shortest: int) -> str:
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", text)), default=0))


def code(value: object) -> str:
    text = visible(str(value))
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"{fence}{text}{fence}"


def prose(value: object) -> str:
    """One line that starts no block, link or tag."""
    return re.sub(r"[\\`*\[\]<>|]", r"\\\g<0>", visible(" ".join(str(value).split())))


def block(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    fence = _fence(text, 3)
    return f"{fence}{'text' if isinstance(value, str) else 'json'}\n{text.rstrip()}\n{fence}"


def decision_line(decision: JsonObject) -> str:
    rules = f" ({', '.join(map(code, decision['rules']))})" if decision["rules"] else ""
    return f"{decision['decision'].upper()}{rules}: {prose(decision['reason'])}"


def execution(report: JsonObject) -> str:
    lines = [
        f"# {'Dry run' if report['dryRun'] else 'Execution'} of plan {code(report['planId'])}",
        "",
        f"Objective: {prose(report['objective'])}",
        "",
        f"**{'Success' if report['evaluation']['success'] else 'Not complete'}.** {report['evaluation']['summary']}",
    ]
    for step in report["steps"]:
        decision = step["policyDecision"]
        lines += ["", f"## {code(step['stepId'])} {code(step['capability'])}: {step['status'].replace('_', ' ')}", ""]
        lines += [f"- Policy: {decision_line(decision)}", f"- Record: {decision['record']}, {step['durationMs']:g} ms"]
        if "approvalId" in decision:
            lines.append(f"- Approval: {code(decision['approvalId'])}")
        if step.get("fromEarlierRun"):
            lines.append("- This is the stored result of an earlier run.")
        if "error" in step:
            lines.append(f"- Error: {prose(step['error'])}")
        if "output" in step:
            lines += ["", block(step["output"])]
    step_errors = {f"{step['stepId']}: {step.get('error')}" for step in report["steps"]}
    if notes := [f"- {prose(note)}" for note in report["evaluation"]["notes"] if note not in step_errors]:
        lines += ["", "## Notes", "", *notes]
    return "\n".join([*lines, "", f"Completed at {report['completedAt']}."])


def plan(report: JsonObject) -> str:
    lines = [f"# Plan {code(report['id'])}", "", f"Objective: {prose(report['objective'])}"]
    for step in report["steps"]:
        preview = step["preview"]
        waits = (
            f" (depends on the output of {', '.join(map(code, preview['dependsOn']))})" if preview["dependsOn"] else ""
        )
        lines += ["", f"## {code(step['id'])} {code(step['capability'])}", "", f"- What: {prose(step['description'])}"]
        lines += [f"- Why: {prose(step['rationale'])}", f"- Preview: {decision_line(preview)}{waits}"]
        lines += ["", block(step["input"])]
    made = f"Drafted by {code(report['model'])} ({report['providerId']}) at {report['createdAt']}."
    return "\n".join([*lines, "", report["notice"], "", made])


def analysis(report: JsonObject) -> str:
    lines = ["# Analysis", "", prose(report["analysis"])]
    for key, title in (("assumptions", "Assumptions"), ("risks", "Risks"), ("openQuestions", "Open questions")):
        if report[key]:
            lines += ["", f"## {title}", "", *(f"- {prose(point)}" for point in report[key])]
    return "\n".join([*lines, "", "To plan from this, pass it to chaoscore_plan in `context`."])


def outline(title: str, data: JsonObject) -> str:
    """Any report that is a mapping of plain values and lists of entries."""
    plain = [f"- {name}: {_inline(value)}" for name, value in data.items() if not _is_listing(value)]
    lines = [f"# {title}", *([""] if plain else []), *plain]
    for name, entries in data.items():
        if _is_listing(entries):
            lines += ["", f"## {name}", ""]
            lines += ["- " + "; ".join(f"{key}: {_inline(value)}" for key, value in entry.items()) for entry in entries]
    return "\n".join(lines)


def _is_listing(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(entry, dict) for entry in value)


def _inline(value: Any) -> str:
    return code(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
