"""How a call's arguments may differ under a grant, and still ask for no more than was shown."""

import os
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from foresign.facts.declared.destinations import is_destination_argument, parse
from foresign.facts.declared.paths import BASE_NAMES, find_paths, locate, looks_like_path
from foresign.facts.fact import FactContext
from foresign.facts.shell.files import files_of
from foresign.facts.shell.of_call import WORD_NAMES, script_of
from foresign.facts.shell.usage import Role
from foresign.model.grant_scope import ANY_FILE
from foresign.model.text import JsonObject, leaves, shorten, snake_case, to_json

QUANTITY = re.compile(r"(?:.*_)?(?:amount|total|price|cost|quantity)")
NUMBER = re.compile(r"[0-9]{1,20}(?:\.[0-9]{1,20})?")
# With any other prefix it may be a program or a filter, as `query_text` is.
WORDING = re.compile(
    r"(?:(?:new|old|html|plain|commit|file|message)_)?"
    r"(?:subject|title|body|text|contents?|message|html|markdown|description|summary|comment|notes?|memo|caption)"
    r"|(?:new|old)_str(?:ing)?"
)
PLAIN_WORD = re.compile(r"[\w./~+-]+")
PLAIN_PATH = re.compile(r"(?!-)[\w ./~@+-]+")
SUFFIX = re.compile(r"[^/]\.[A-Za-z]\w*\Z")


@dataclass
class Likeness:
    forms: JsonObject = field(default_factory=dict)
    """For each argument, what a like call must have in common with it."""
    shown: dict[str, str] = field(default_factory=dict)
    wording: list[str] = field(default_factory=list)
    ceilings: dict[str, str] = field(default_factory=dict)
    choices: dict[str, list[str]] = field(default_factory=dict)


def likeness_of(context: FactContext, masked: JsonObject) -> Likeness:
    like, profile = Likeness(), context.profile
    summed = {counter.sum for counter in profile.counters.values()}
    programs = profile.shell_arguments | {sql.argument for sql in profile.sql_arguments}
    for name, value in sorted(context.call.arguments.items()):
        plain_name, may_be_stored = snake_case(name[-64:]), masked.get(name) == value
        is_destination, is_path = is_destination_argument(name, profile), _is_path(context, name, value)
        is_amount = name in summed or (QUANTITY.fullmatch(plain_name) and not plain_name.startswith("min"))
        is_data = not (name in programs or is_destination or is_path)
        if is_data and is_amount and may_be_stored and NUMBER.fullmatch(str(value)):
            like.forms[name], like.ceilings[name] = "amount", str(value)
        elif is_data and isinstance(value, str) and WORDING.fullmatch(plain_name):
            like.forms[name] = "wording"
            like.wording.append(name)
        elif is_destination and may_be_stored and (recipients := _recipients(value)):
            like.forms[name], like.choices[name] = "recipients", recipients
        elif is_path and name not in programs and _names_files(context, value):
            like.forms[name] = {"files": len(_as_list(value))}
            like.shown[name] = " ".join([ANY_FILE] * len(_as_list(value)))
        else:
            files = context.once(_files_in_text) if name in profile.shell_arguments else ()
            like.forms[name] = [_without(value, files), _without(value, files, "")]  # text may spell ANY_FILE itself
            like.shown[name] = shorten(to_json(_without(masked.get(name), files)))
    return like


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _recipients(value: Any) -> list[str]:
    """Empty unless each is a mailbox or an id. A link says more than its host."""
    if not all(isinstance(item, str) for item in _as_list(value)):
        return []
    found = {destination for item in _as_list(value) for destination in parse(item)}
    return (
        sorted(destination.value for destination in found)
        if all(destination.kind in ("email", "id") for destination in found)
        else []
    )


def _is_path(context: FactContext, name: str, value: Any) -> bool:
    """A `source` or a `destination` may as well be an account, unless it is declared or plainly a path."""
    if (declared := context.profile.path_arguments) is not None:
        return name in declared
    return looks_like_path(name[-64:]) and bool(re.search("path|file", name.lower()) or str(value).startswith("/"))


def _names_files(context: FactContext, value: Any) -> bool:
    if not all(isinstance(item, str) and PLAIN_PATH.fullmatch(item) for item in _as_list(value)):
        return False
    roots = [*find_paths(context, frozenset(BASE_NAMES)).places, *context.where.roots]
    return all(_is_file(context, locate(context, item, roots)[0]) for item in _as_list(value))


def _is_file(context: FactContext, places: Collection[str]) -> bool:
    """One that cannot be looked at, or does not exist, is told by its suffix."""
    if context.where.local and any(map(os.path.exists, places)):
        return not any(map(os.path.isdir, places))
    return all(map(SUFFIX.search, places))


def _files_in_text(context: FactContext) -> set[str]:
    """The words of shell text that name a file, and cannot also stand for anything else."""
    script, arguments = context.once(script_of), context.call.arguments
    given = [arguments.get(name) for name in (*context.profile.shell_arguments, *WORD_NAMES)]
    text = " ".join(str(leaf) for _, leaf in leaves(given))
    if not script or re.search("[$`]", text):
        return set()
    if any(command.invocation.has("-r", "-R", "--recursive") for command in script.commands):
        return set()
    uses = Counter(PLAIN_WORD.findall(text))
    is_file: dict[str, bool] = {}
    for named in dict.fromkeys(script.files):
        if uses[word := named.word.text] == 1 and named.role in (Role.READ, Role.CHANGE) and not word.startswith("-"):
            places = [file.path for file in files_of([named], context)]
            is_file[word] = is_file.get(word, True) and _is_file(context, places)
    return {word for word in is_file if is_file[word]}


def _without(value: Any, files: Collection[str], stand_in: str = ANY_FILE) -> Any:
    if files and isinstance(value, list):
        return [_without(item, files, stand_in) for item in value]
    if files and isinstance(value, str):
        return PLAIN_WORD.sub(lambda word: stand_in if word[0] in files else word[0], value)
    return value
