"""Names in facts.toml that name nothing."""

from collections.abc import Iterator
from difflib import get_close_matches

from foresign.errors import ForesignError, did_you_mean
from foresign.facts.facts_file import TAG, FactsFile, selects
from foresign.model.pack_source import FACTS_FILE, PackSource
from foresign.model.text import to_json
from foresign.workbench.catalogue import Catalogue
from foresign.workbench.check.findings import Finding
from foresign.workbench.check.uses import follow

# A glob for any server may be waiting for one, and `example` is for cases.
NEED_NO_SERVER = ("*", "example.")


class FactsChecker:
    def __init__(self, source: PackSource, facts: FactsFile, tools: Catalogue) -> None:
        self._parts = [part for part in (source, source.base) if part]
        self._facts = facts
        self._tools = tools
        self._defined = {tag for tool in tools.by_name.values() for tag in tool.tags} | facts.tags.keys()

    def findings(self, tags_in_rules: set[str]) -> Iterator[Finding]:
        facts = self._facts
        tags_in_rules &= self._defined  # any other is the rule's slip, and is reported there
        for tag, globs in facts.tags.items():
            if (
                globs
                and tag not in {*tags_in_rules, "trusted", "neutral"}  # Foresign itself reads these two
                and (near := get_close_matches(tag, tags_in_rules, 1, 0.85))
                and near[0] not in facts.tags
            ):
                yield self._finding_at(tag, f"no rule uses the tag {tag!r}", f"did you mean {near[0]!r}?")
            for glob in globs:
                yield from self._check(glob, [])
        for counter in facts.counters.values():
            for glob in counter.capabilities:
                yield from self._check(glob, [counter.sum.partition(".")[0]] if counter.sum else [])
        sql = {glob: [entry.argument for entry in declared] for glob, declared in facts.sql_arguments.items()}
        by_name = facts.path_arguments, facts.secret_arguments, facts.destinations.arguments, facts.shell_arguments
        for declarations in (*by_name, sql):
            for glob, names in declarations.items():
                yield from self._check(glob, names)
        for glob in facts.destinations.trusted_output:
            yield from self._check(glob, [])

    def _check(self, glob: str, arguments: list[str]) -> Iterator[Finding]:
        known = self._tools.by_name
        if glob.startswith(TAG):  # a tag may be waiting for its first tool
            matched = [tool for tool in known.values() if selects(glob, tool.name, self._facts.tags_of(tool))]
            if (tag := glob.removeprefix(TAG)) not in self._defined:
                yield self._finding_at(glob, f"there is no tag {tag!r}", did_you_mean(tag, self._defined))
        else:
            names = [glob] if glob in known else [name for name in known if selects(glob, name, ())]
            matched = [known[name] for name in names]
            if not matched and not glob.startswith(NEED_NO_SERVER) and not self._tools.may_declare(glob):
                yield self._finding_at(glob, f"{glob!r} matches no capability", did_you_mean(glob, known))
        for name in arguments if matched else ():
            try:
                if not any(f'"{name}":{{' in to_json(tool.input_schema) for tool in matched):  # at any depth
                    follow([tool.shape for tool in matched], (name,))
            except ForesignError as error:
                yield self._finding_at(name, f"{glob}: {error.message}", error.advice)

    def _finding_at(self, word: str, message: str, advice: str | None) -> Finding:
        part = next((part for part in self._parts if line_with(word, part)), self._parts[0])
        return Finding(str(part.folder / FACTS_FILE), line_with(word, part), message, advice)


def line_with(word: str, source: PackSource) -> int | None:
    lines = enumerate(source.files.get(FACTS_FILE, "").split("\n"), 1)
    return next((number for number, line in lines if word in line.partition("#")[0]), None)
