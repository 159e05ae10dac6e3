"""Guesses at arguments that give the facts which a solver chose. A wrong guess costs nothing, as each is tried."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle

from foresign.facts.declared.destinations import is_destination_argument
from foresign.facts.declared.paths import looks_like_path
from foresign.facts.facts_file import FactsFile, Profile
from foresign.model.history import Origin
from foresign.model.text import JsonObject
from foresign.workbench.offline_judge import Trial

ELSEWHERE = "/etc/example"
STRANGER = "someone@example.net"
MASK = "[redacted:credential]"
SENSITIVE = {
    "credential": "postgres://app:" + "Zq8vN2xLr5Tw" + "@localhost/app",
    "card": "4539 1488 0343 6467",
    "iban": "DE89 3704 0044 0532 0130 00",
    "email": "someone@example.net",
}
STATEMENTS = {
    "read": "SELECT * FROM {}",
    "write": "DELETE FROM {}",
    "schema": "DROP TABLE {}",
    "admin": "GRANT ALL ON {} TO x",
}
COMMANDS = {"opaque": '"$x"', "unclassified": "frobnicate"}


def producing(trial: Trial, wanted: JsonObject, facts_file: FactsFile) -> Iterator[Trial]:
    """The trial, with its arguments changed in ever more ways."""
    facts, profile = {name: it for name, it in wanted.items() if it}, facts_file.profile_of(trial.capability)
    observed: JsonObject = {name: facts[name] for name in ("planned",) if name in facts}
    if "git" in wanted:
        observed["branch"] = (wanted["git"] or {}).get("branch", "main" if wanted["git"] is not None else "(none)")
    origins = facts.get("provenance", [Origin.UNKNOWN] * ("names_destination" in facts))
    sightings = {f"{it}@example.net": it for it in origins if it in (Origin.TRUSTED, Origin.UNTRUSTED)}
    known = {Origin.LISTED: text_like("".join(facts_file.destinations.listed[:1])), Origin.UNKNOWN: STRANGER}
    trial = replace(trial, observed=observed, history=replace(trial.history, sightings=sightings))
    yield trial

    classes = [*facts.get("paths_any", ()), *facts.get("paths_all", ())]
    paths = [
        *facts.get("paths", ()),
        *(_in_class(facts_file, it) for it in classes),
        *[ELSEWHERE] * ("outside_project" in facts),
    ]
    links = [f"https://{it if '.' in it else 'example.net'}/" for it in facts.get("hosts", ())]
    words = [*links, *facts.get("emails", ()), *(f"someone@{it}" for it in facts.get("email_domains", ()))]
    words += [*(SENSITIVE.get(it, "") for it in facts.get("sensitive", ())), *[MASK] * ("holds_mask" in facts)]
    changes = [
        (_is_path(profile), "path", paths),
        (lambda it: is_destination_argument(it, profile), "to", [known.get(it, f"{it}@example.net") for it in origins]),
        (lambda it: it in {each.argument for each in profile.sql_arguments}, None, _statements(facts.get("sql") or {})),
        (
            lambda it: not (looks_like_path(it) or it in profile.shell_arguments),
            "note",
            [" ".join(words)] * bool(words),
        ),
    ]
    if profile.shell_arguments:
        commands = [*_commands(facts.get("shell") or {}, facts_file), *(f"cat {it}" for it in paths)]
        commands += [*(f"curl {it}" for it in links), *(f"echo '{it}'" for it in words if it not in links)]
        changes.insert(
            0, (lambda it: it in profile.shell_arguments, min(profile.shell_arguments), ["; ".join(commands) or "ls"])
        )
    for fits, otherwise, texts in changes:
        if texts:
            yield (trial := replace(trial, arguments=_with(trial, fits, otherwise, texts)))
    if paths and len(names := sorted(filter(_is_path(profile), trial.arguments))) > 1:
        lists = {name for name, it in trial.arguments.items() if isinstance(it, list)}
        spread = {name: [path] if name in lists else path for name, path in zip(names, cycle(paths))}
        yield replace(trial, arguments=trial.arguments | spread)


def _is_path(profile: Profile) -> Callable[[str], bool]:
    return looks_like_path if profile.path_arguments is None else profile.path_arguments.__contains__


def _with(trial: Trial, fits: Callable[[str], bool], otherwise: str | None, texts: list[str]) -> JsonObject:
    shape = trial.capability.shape
    names = sorted(filter(fits, shape.property_names), key=lambda it: it not in trial.arguments)
    for name in names:
        types = shape.member(name).types or {"string"}
        if types & {"string", "array"}:
            return {**trial.arguments, name: texts[0] if "string" in types else texts}
    return {**trial.arguments, otherwise or "sql": texts if texts[1:] else texts[0]}


def _statements(sql: JsonObject) -> list[str]:
    tables = ", ".join(it for it in sql.get("tables") or () if it.isidentifier()) or "x"
    statements = [STATEMENTS.get(it, "?").format(tables) for it in sql.get("operations") or ["write"] * bool(sql)]
    return ["; ".join([*statements, *(f"SELECT {it}()" for it in sql.get("functions") or ())])] * bool(sql)


def _commands(shell: JsonObject, facts_file: FactsFile) -> Iterator[str]:
    for name in shell.get("classes") or ():
        yield COMMANDS.get(name) or command_like("".join(facts_file.commands.get(name, [])[:1]))
    yield from shell.get("programs") or ()
    yield from (" ".join(it) for it in shell.get("commands") or () if isinstance(it, list))
    yield from (f"touch {_in_class(facts_file, it)}" for it in shell.get("changes") or ())
    yield from (f"git push origin {it}" for it in shell.get("pushes_to") or ())
    if shell.get("changes_outside"):
        yield f"touch {ELSEWHERE}"


def _in_class(facts_file: FactsFile, name: str) -> str:
    return text_like(next((it for it in facts_file.paths.get(name, ()) if not it.startswith("!")), "x"))


def command_like(pattern: str) -> str:
    words = (re.sub("^(has|only):", "", it).partition("|")[0] for it in pattern.split() if not it.startswith("!"))
    return " ".join([*map(text_like, words), "x"])


def text_like(glob: str) -> str:
    """Something that the glob matches."""
    chosen = re.sub(r"\{([^,{}]*)[^{}]*\}|\[(\w)[^\]]*\]", r"\1\2", glob)
    return re.sub(r"\*+|\?", "x", chosen.replace("**/", ""))
