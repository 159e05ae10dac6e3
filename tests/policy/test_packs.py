"""What both languages must agree on."""

import json
from codecs import BOM_UTF8
from dataclasses import replace

import pytest

from foresign.model.principal import Principal
from foresign.policy.source import read_source
from foresign.setup.project import PACKS
from tests.rig import AGENT, tool


@pytest.mark.parametrize("pack", PACKS)
def test_a_shipped_pack_is_clean_and_its_cases_reach_every_rule(either, pack):
    either.use_pack(pack)
    for command in "check", "test":
        done = either.cli("policy", command, "--strict")
        assert done.code == 0, done.out + done.err


async def test_both_languages_see_the_same_document(either):
    either.policy(
        '[tags]\nread = ["files.r*"]\n[paths]\ndocs = ["/srv/docs/**"]\nlogs = ["*.log"]\n[data]\nlimit = 3',
        cedar="""permit (principal in Group::"ops", action in Action::"tag:read", resource == Server::"files") when {
            principal == Agent::"ann" && principal.claims.team == "blue" && action == Action::"files.read" &&
            context.input.count <= context.data.limit && context.time.hour < 24 &&
            context.facts.paths == ["/srv/docs/a.log", "/srv/docs/b"] &&
            context.facts.paths_any == ["docs", "logs"] && context.facts.paths_all == ["docs"] };""",
        rego="""package foresign
        allow if {
            input.principal == {"id": "ann", "groups": ["ops"], "claims": {"team": "blue"}}
            input.capability == {"name": "files.read", "server": "files", "tool": "read", "tags": ["read"]}
            input.arguments.count <= input.data.limit; input.time.hour < 24
            input.facts.paths == ["/srv/docs/a.log", "/srv/docs/b"]
            input.facts.paths_any == ["docs", "logs"]; input.facts.paths_all == ["docs"]
        }""",
    )
    either.upstream("files", tool("read", count="integer", paths="array"), path_root="/srv/docs")
    ann = replace(AGENT, principal=Principal("ann", frozenset({"ops"}), {"team": "blue"}))
    async with either.running() as foresign:
        for count, effect in [(3, "allow"), (4, "deny")]:
            arguments = {"paths": ["a.log", "x/../b"], "count": count}
            assert (await foresign.decision("files.read", arguments, ann)).effect == effect


async def test_an_approval_rule_grants_nothing(either):
    either.policy(
        cedar="@require_approval forbid (principal, action, resource);",
        rego="package foresign\nrequire_approval := true",
    )
    async with either.running() as foresign:
        ruling = (await foresign.call("workspace.list_files")).ruling
    assert (ruling.decision.cause, ruling.approval_id) == ("no_allow_rule", None)


async def test_matches_from_both_languages_are_pooled(rego):
    rego.allow_all(rego='deny contains "rego-no" if input.arguments.path == "no"')
    (rego.policies / "more.cedar").write_text('@id("cedar-ask") @require_approval forbid (principal,action,resource);')
    async with rego.running() as foresign:
        assert (await foresign.decision("workspace.list_files", {"path": "x"})).rules == ("cedar-ask",)
        assert (await foresign.decision("workspace.list_files", {"path": "no"})).rules == ("rego-no",)


async def test_an_upstreams_own_hints_grant_nothing(either):
    either.use_pack()
    either.upstream("files", {**tool("read"), "annotations": {"readOnlyHint": True}})
    async with either.running() as foresign:
        assert (await foresign.decision("files.read")).rules == ("approve-untagged",)


async def test_each_version_of_the_pack_is_logged_once(project):
    for rule in ("", "", "// changed"):
        project.allow_all(cedar=rule)
        async with project.running() as foresign:
            await foresign.call("workspace.list_files")
    first, second = project.records("policy")
    assert "// changed" in json.dumps(second["details"]["files"])
    assert [it["policy"] for it in project.records("decision")] == [first["policy"], first["policy"], second["policy"]]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
)
def test_the_way_a_file_was_saved_does_not_change_the_pack(either, save):
    either.use_pack()
    clean = read_source(either.policies).digest
    for file in [either.policies / "facts.toml", *either.policies.glob(f"*/*.{either.language}")]:
        file.write_bytes(save(file.read_text()))
        for litter in (f".{file.name}.swp", f"{file.name}~", f"#{file.name}#", f"._{file.name}"):
            file.with_name(litter).write_bytes(b"\0litter")
    assert read_source(either.policies).digest == clean
