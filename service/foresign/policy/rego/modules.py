"""What can be read from Rego text without OPA, and the module through which Foresign asks its question."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from foresign.errors import FileError
from foresign.model.decision import Effect
from foresign.model.pack_source import PackSource
from foresign.policy.rules import RULE_KINDS, Masking, Rule, RuleKind

GATE_PACKAGE = "foresign_gate"
GATE_FILE = "foresign_gate.rego"
REDACT_ADVICE = 'write `redact contains {"id": "mask", "classes": ["credential"]}`; if it is a helper, rename it'

STRING = r'"(?:[^"\\\n]|\\.)*"|`[^`]*`'
COMMENT_OR_STRING = re.compile(rf"#[^\n]*|{STRING}")
PACKAGE = re.compile(r"^\s*package\s+(\S+)", re.MULTILINE)
RULE_HEAD = re.compile(
    r"^[ \t]*(default[ \t]+)?(allow|deny|require_approval|redact)\b(?=\s*(contains|if|:?=|\[|\{))", re.M
)
RULE_ID = re.compile(rf'\A\s*contains\s+({STRING})|"id"\s*:\s*({STRING})')


def without_comments(text: str) -> str:
    return COMMENT_OR_STRING.sub(lambda token: "" if token[0].startswith("#") else token[0], text)


def package_of(text: str) -> str | None:
    match = PACKAGE.search(without_comments(text))
    return match[1] if match else None


def _value_of(literal: str) -> str:
    with suppress(ValueError):
        return str(json.loads(literal)) if literal.startswith('"') else literal[1:-1]
    return literal


@dataclass(frozen=True)
class Modules:
    source: PackSource
    files: dict[str, str]
    literals: frozenset[str]
    """Every string written in the pack. Only these may stand in a record as rule ids."""
    rules: list[Rule]
    defined: frozenset[RuleKind]
    sets: frozenset[RuleKind]
    """Those that are defined with `contains`."""

    @classmethod
    def of(cls, source: PackSource) -> "Modules":
        files = source.ending_in(".rego")
        literals: set[str] = set()
        rules: list[Rule] = []
        heads: list[re.Match[str]] = []
        for name, text in files.items():
            code, package = without_comments(text), package_of(text)
            if package and re.match(rf"(system|{GATE_PACKAGE})\b", package):
                raise FileError(source.folder / name, f"the package {package} is reserved", advice="rename it")
            literals.update(map(_value_of, re.findall(STRING, code)))
            if package == "foresign":
                heads += RULE_HEAD.finditer(code)
                rules += _rules_in(code, str(source.folder / name))
        if "classes" not in literals and (masking := [rule for rule in rules if rule.effect is Masking.REDACT]):
            raise FileError(masking[0].file, "redact must name its classes", line=masking[0].line, advice=REDACT_ADVICE)
        defined = frozenset(RULE_KINDS[head[2]] for head in heads)
        sets = frozenset(RULE_KINDS[head[2]] for head in heads if head[3] == "contains")
        return cls(source, files, frozenset(literals), rules, defined, sets)

    @property
    def kinds(self) -> list[RuleKind]:
        """Those to ask OPA for."""
        return [*Effect, *(self.defined & {Masking.REDACT})]

    def rules_at(self, path: str, line: int) -> list[str]:
        """The rule whose own text has that line, if any. Our OPA knows files by number, a shared one by name."""
        known_as = {f"modules/{number}.rego": name for number, name in enumerate(self.files)}
        file = known_as.get(path) or path.partition("/")[2]
        lines = self.files.get(file, "").split("\n")[:line]
        start = max((number for number, text in enumerate(lines, 1) if re.match(r"\w", text)), default=0)
        return [rule.id for rule in self.rules if (rule.file, rule.line) == (str(self.source.folder / file), start)]

    def require_a_decision(self) -> None:
        if not self.defined:
            raise FileError(
                self.source.folder / next(iter(self.files)),
                "the pack's Rego defines none of allow, deny and require_approval in `package foresign`",
            )

    @property
    def references(self) -> list[tuple[str, ...]]:
        """The paths into `input` that the text spells out. One that is indexed or passed on stops short."""
        # In a template string, what looks like a comment may not be one.
        code = "\n".join(text if re.search('\\$["`]', text) else without_comments(text) for text in self.files.values())
        return [tuple(path.split(".")[1:]) for path in re.findall(r"\binput\b((?:\.\w+)*)", code)]

    @property
    def gate_module(self) -> str:
        """Each answer names the pack that gave it, and each value's type: JSON cannot tell a set from an array."""
        parts = [f'"{name}": [[type_name(v), v] | v := data.foresign.{name}]' for name in self.kinds]
        answer = f'answer := {{"digest": "{self.source.digest}", {", ".join(parts)}}}'
        answers = "answers := [one | some question in input; one := answer with input as question]"
        return f"package {GATE_PACKAGE}\n\n{answer}\n\n{answers}\n"


def _rules_in(code: str, file: str) -> Iterator[Rule]:
    heads = list(RULE_HEAD.finditer(code))
    line, counted = 1, 0
    for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(code)], strict=False):
        line, counted = line + code.count("\n", counted, head.start()), head.start()
        if not head[1]:
            text = re.split(r"\n(?=\w)", code[head.end() : end], maxsplit=1)[0]
            written = RULE_ID.search(text) if text.lstrip().startswith("contains") else None
            yield Rule(_value_of(written[1] or written[2]) if written else head[2], RULE_KINDS[head[2]], file, line)
