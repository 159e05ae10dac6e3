"""Drafting a least-privilege pack from the calls that ran.

Recorded text enters a rule only through a language's `literal`, and never enters a comment.
"""

import json
import math
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from foresign.approvals.likeness import QUANTITY
from foresign.config import Config
from foresign.errors import FileError
from foresign.facts.base_facts import merged_text
from foresign.model.decision import Decision, Effect
from foresign.model.pack_source import FACTS_FILE, LAYERS_FOLDER, PackSource
from foresign.model.principal import Principal
from foresign.model.text import JsonObject, plural, snake_case, to_json
from foresign.policy.source import is_pack_file
from foresign.store.records import Entry
from foresign.support.files import parse_toml, replacing
from foresign.support.toml_text import updated_toml
from foresign.workbench.cases import as_case, as_yaml
from foresign.workbench.offline_judge import OfflineJudge, Trial, offline_judge
from foresign.workbench.recorded import NotReplayableError, Recorded
from foresign.workbench.restrictions import restrictions_of

PLAIN_FOLDER = re.compile(r"/[\w ./@+-]+")
MAX_CEILING = 10**14
HEADING = "Drafted from recorded traffic. It allows what ran, to whoever ran it, and nothing else: review it."
KEPT = "kept"
DRAFTED = ("facts.toml", "cedar/suggested.cedar", "rego/suggested.rego", "cases/suggested.yaml")


@dataclass
class Habit:
    """How one principal has used one capability."""

    id: str
    example: Trial
    calls: int = 0
    folder: str | None = None
    """Where all its paths lay: "" once a call has had none, or they have had nothing in common."""
    ceilings: dict[str, int] = field(default_factory=dict)

    def add(self, trial: Trial) -> None:
        places = trial.observed["paths"]
        folders = [place if os.path.isdir(place) else os.path.dirname(place) for place in places]
        if self.folder is not None:
            folders.append(self.folder)
        is_usable = places and all(folder.startswith("/") for folder in folders)
        self.folder = os.path.commonpath(folders) if is_usable else ""
        self.folder = self.folder if PLAIN_FOLDER.fullmatch(self.folder) else ""
        amounts = _quantities(trial)
        kept = self.ceilings if self.calls else amounts
        self.ceilings = {name: max(ceiling, amounts[name]) for name, ceiling in kept.items() if name in amounts}
        self.example = min(self.example, trial, key=lambda example: len(to_json(example.arguments)))
        self.calls += 1


def _quantities(trial: Trial) -> dict[str, int]:
    shape = trial.capability.shape
    return {
        name: math.ceil(value)
        for name, value in trial.arguments.items()
        if QUANTITY.fullmatch(snake_case(name)) and shape.member(name).types in ({"integer"}, {"number"})
        if type(value) in (int, float) and abs(value) < MAX_CEILING and value == round(value, 4)
    }


def observe(recorded: Recorded, entries: Iterable[Entry], taken: Collection[str]) -> tuple[list[Habit], Counter[str]]:
    """Return the habits, and why some calls that ran were left out. No habit's id is among the `taken` names."""
    habits: dict[tuple[str, str], Habit] = {}
    left_out: Counter[str] = Counter()
    for entry in entries:
        if not entry.body["dispatched"]:
            continue
        try:
            trial = recorded.trial(entry, with_secrets=True)
        except NotReplayableError as error:
            left_out[error.message] += 1
            continue
        key = trial.principal.id, trial.capability.name
        name = re.sub(r"[^A-Za-z0-9.]+", "-", f"{len(habits) + 1}-{key[1]}")[:80]
        while name in taken:
            name += "-new"
        habits.setdefault(key, Habit(name, trial)).add(trial)
    return list(habits.values()), left_out


def facts_for(habits: list[Habit], in_force: PackSource) -> str:
    """All the facts in force, as the rules that are kept may read any, and a path class for each habit's folder."""
    facts = parse_toml(text := merged_text(in_force), in_force.folder / FACTS_FILE)
    folders = {habit.id: [f"{habit.folder}/**"] for habit in habits if habit.folder}
    return updated_toml(text, {**facts, "paths": facts.get("paths", {}) | folders})


def _cedar_literal(text: str) -> str:
    return '"' + re.sub(r"[^ !#-\[\]-~]", lambda found: f"\\u{{{ord(found[0]):x}}}", text) + '"'


def as_cedar(habits: list[Habit]) -> str:
    rules, literal = [f"// {HEADING}"], _cedar_literal
    for habit in habits:
        capability, shape = habit.example.capability, habit.example.capability.shape
        who, what = literal(habit.example.principal.id), literal(capability.name)
        scope = f"(principal == Agent::{who}, action == Action::{what}, resource)"
        conditions = [f"context.facts.paths_all.contains({literal(habit.id)})"] * bool(habit.folder)
        for name, ceiling in habit.ceilings.items():
            bound = (
                f'.lessThanOrEqual(decimal("{ceiling}.0"))'
                if "number" in shape.member(name).types
                else f" <= {ceiling}"
            )
            conditions.append(f"context.input has {literal(name)} && context.input[{literal(name)}]{bound}")
        when = "".join(f"\nwhen {{ {condition} }}" for condition in conditions)
        rules.append(f"// {plural(habit.calls, 'call')}\n@id({literal(habit.id)})\npermit {scope}{when};")
    return "\n\n".join(rules) + "\n"


def as_rego(habits: list[Habit]) -> str:
    rules, literal = [f"# {HEADING}\npackage foresign"], json.dumps
    for habit in habits:
        scope = f"\tinput.principal.id == {literal(habit.example.principal.id)}\n"
        scope += f"\tinput.capability.name == {literal(habit.example.capability.name)}\n"
        conditions = [f"{literal(habit.id)} in input.facts.paths_all"] * bool(habit.folder)
        conditions += [f"input.arguments[{literal(name)}] <= {ceiling}" for name, ceiling in habit.ceilings.items()]
        body = scope + "".join(f"\t{condition}\n" for condition in conditions)
        rules.append(f"# {plural(habit.calls, 'call')}\nallow contains {literal(habit.id)} if {{\n{body}}}")
    return "\n\n".join(rules) + "\n"


async def cases_for(habits: list[Habit], in_force: OfflineJudge) -> AsyncIterator[JsonObject]:
    """Each recorded call must get what the pack in force gives it, so the cases test the draft rather than echo it."""
    for habit in habits:
        trial = habit.example
        decision, context = await in_force.judge(trial)
        if context is None or (decision.effect is Effect.DENY and not decision.rules):
            continue  # no rule that is kept decides it
        context.machine.notes = {"aliases": [], **context.machine.notes, **trial.observed}
        ran = replace(decision, rules=(habit.id,) if decision.effect is Effect.ALLOW else ())
        yield as_case(f"{habit.id}: a recorded call", trial, ran, context, in_force.config)
        stranger, denied = replace(trial, principal=Principal("someone else")), Decision(Effect.DENY, "")
        yield as_case(f"{habit.id}: the same call by another principal", stranger, denied, context, in_force.config)


async def draft_pack(habits: list[Habit], in_force: PackSource, engine: str, config: Config) -> dict[str, str]:
    async with offline_judge(in_force, config) as judge:
        cases = [case async for case in cases_for(habits, judge)]
    write_rules = as_cedar if engine == "cedar" else as_rego
    kept = restrictions_of(in_force)
    return {
        **{f"{KEPT}/{name}": text for name, text in kept.items()},
        **{name: text for name, text in in_force.files.items() if name not in in_force.company.files},  # its layers
        "facts.toml": facts_for(habits, in_force),
        f"{engine}/suggested.{engine}": write_rules(habits),
        "cases/suggested.yaml": as_yaml(cases),
    }


def write_draft(folder: Path, draft: dict[str, str]) -> None:
    earlier = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}
    copied = (f"{KEPT}/", f"{LAYERS_FOLDER}/") if DRAFTED[-1] in earlier else f"{KEPT}/"
    if not all(name in DRAFTED or (name.startswith(copied) and is_pack_file(name)) for name in earlier):
        raise FileError(folder, "holds files that are not an earlier draft", advice="choose another folder")
    for name, text in draft.items():  # the rules that restrict come first, in case this is cut short
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as file:
            file.write(text)
    for name in earlier - draft.keys():
        (folder / name).unlink()
