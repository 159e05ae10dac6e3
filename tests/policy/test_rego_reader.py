"""Foresign's reader of Rego must find the rules that OPA finds."""

from pathlib import Path

import pytest

from foresign.model.pack_source import PackSource
from foresign.policy.rego.compiler import workspace
from foresign.policy.rego.modules import Modules
from foresign.policy.rego.reader import read_module
from foresign.policy.rego.syntax import rule_trees
from tests.programs import bin_of

AWKWARD = r"""package foresign # deny if true
import future.keywords.in
import input.facts as facts

default allow := false
text := `
deny contains "in a raw string" if true
`
greeting := $"{concat("(", ["#", input.time.hour])} \{ [ {$"{1}"} #"
raw := $`{input.principal.id} ( \{ "
deny`
size(x) := 1 if x.y[0].z
else := 2
total := 1 +
count(facts.hosts)
deny contains "first" if { total > 9 } deny contains "second" if not
allow
  require_approval contains {"reason": "}", "id": "hold"} if {
allow := contains(text, "x")
every host in facts.hosts { host; allow }
}
redact
contains {"id": "mask", "classes": ["credential"]}
"""
SHIPPED = sorted((Path(__file__).parents[2] / "packs").rglob("*.rego"))


@pytest.mark.parametrize("texts", [[AWKWARD], [file.read_text() for file in SHIPPED]], ids=["awkward", "shipped"])
async def test_no_rule_is_missed_or_imagined(texts):
    modules = Modules(PackSource(Path(), {f"{number}.rego": text for number, text in enumerate(texts)}))
    with workspace(bin_of("opa") / "opa", Path(), modules.files) as copy:
        by_opa = [(rule.file, rule.name, rule.line) async for rule in rule_trees(modules, copy)]
    found = [(file, rule.name, rule.line) for file, module in modules.by_name.items() for rule in module.definitions]
    assert found == by_opa != []


def test_text_in_strings_is_no_code_but_code_in_a_template_is():
    modules = Modules(PackSource(Path(), {"a.rego": AWKWARD}))
    assert [rule.id for rule in modules.rules] == ["first", "second", "hold", "mask"]
    assert modules.paths_into("input") == [("facts",), ("time", "hour"), ("principal", "id")]


def test_a_file_that_is_cut_short_anywhere_can_be_read():
    assert {read_module(AWKWARD[:end]).package for end in range(16, len(AWKWARD))} == {"foresign"}
