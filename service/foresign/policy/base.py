"""The rules of a pack that has a base: those of the base that `[without]` leaves, and the company's own."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

from foresign.errors import FileError
from foresign.facts.base_facts import rules_taken_out
from foresign.model.pack_source import BASE_FOLDER, PackSource
from foresign.model.text import digest_of
from foresign.policy.cedar.parser import TOKEN, parse_rules
from foresign.policy.rego.reader import DECIDING_PACKAGE, read_module, tokens_of


@dataclass(frozen=True)
class Passage:
    """One rule, or one definition of a Rego helper, as it is written."""

    file: str
    line: int
    name: str
    is_rule: bool
    text: str
    """Up to its last word."""

    @property
    def digest(self) -> str:
        """Comments and layout do not count."""
        if self.file.lower().endswith(".rego"):
            words = [token.text for token in tokens_of(self.text)]
        else:
            words = [word for word in TOKEN.findall(self.text) if not word.startswith("//")]
        return digest_of(words).removeprefix("sha256:")[:16]


def passages_of(source: PackSource) -> list[Passage]:
    passages = [
        Passage(file, rule.statement.line, rule.match.id, True, rule.statement.text)
        for file, text in source.ending_in(".cedar").items()
        for rule in parse_rules(text, source.folder, file)
    ]
    for file, text in source.ending_in(".rego").items():
        if (module := read_module(text)).package != DECIDING_PACKAGE:
            continue
        lines = text.split("\n")
        bounds = pairwise([*(definition.line - 1 for definition in module.definitions), len(lines)])
        for definition, (start, end) in zip(module.definitions, bounds, strict=True):
            written = "\n".join(lines[start : max(end, start + 1)])
            length = max((token.start + len(token.text) for token in tokens_of(written)), default=0)
            passages.append(Passage(file, definition.line, definition.id, bool(definition.kind), written[:length]))
    return passages


def blanked(text: str, passages: Iterable[Passage]) -> str:
    """Every other line keeps its number."""
    for passage in passages:
        lines = text.split("\n")
        rest = "\n".join(lines[passage.line - 1 :]).replace(passage.text, "\n" * passage.text.count("\n"), 1)
        text = "\n".join([*lines[: passage.line - 1], rest])
    return text


def rules_in_force(source: PackSource) -> PackSource:
    """The same files, less the rules under `[without]`."""
    if not source.base:
        return source
    passages = passages_of(source.base)
    _refuse_shared_helpers(source.own, {passage.name for passage in passages if not passage.is_rule})
    _refuse_hidden_built_ins(source.own, source.base)
    unwanted = rules_taken_out(source, {passage.name for passage in passages if passage.is_rule})
    files = dict(source.files)
    for passage in passages:
        if passage.is_rule and passage.name in unwanted:
            name = f"{BASE_FOLDER}/{passage.file}"
            files[name] = blanked(files[name], [passage])
    return replace(source, files=files)


def _refuse_shared_helpers(own: PackSource, helpers: set[str]) -> None:
    """Rego joins the definitions of one name, so a second one could switch a rule of the base off."""
    for passage in passages_of(replace(own, files=own.ending_in(".rego"))):
        if not passage.is_rule and passage.name in helpers:
            raise FileError(
                own.folder / passage.file,
                f"the base defines {passage.name} too, so this would change what its rules decide",
                line=passage.line,
                advice="rename yours; to replace a rule of the base, name it under [without] and write your own",
            )


def _refuse_hidden_built_ins(own: PackSource, base: PackSource) -> None:
    """Throughout its package, a helper called `count` or `object` takes the place of Rego's own."""
    pairs = (pair for text in base.ending_in(".rego").values() for pair in pairwise(tokens_of(text)))
    called = {name.text.partition(".")[0] for name, after in pairs if name.kind == "name" and after.text == "("}
    for passage in passages_of(replace(own, files=own.ending_in(".rego"))):
        if not passage.is_rule and passage.name in called:
            problem = f"the base calls Rego's own {passage.name}, so this would change what its rules decide"
            raise FileError(own.folder / passage.file, problem, line=passage.line, advice="rename yours")
