"""A saved change comes into force whole, or not at all."""

import asyncio
import shutil

import pytest

from foresign.policy.source import read_source
from tests.programs import bin_of
from tests.rig import ALLOW_ALL, free_port, serving, until

DENY = {"cedar": '@id("no") forbid (principal, action, resource);', "rego": 'deny contains "no"'}


async def in_force(project, foresign):
    await until(lambda: foresign.services.reloader.pack.digest == read_source(project.policies).digest)


async def change_under_load(project):
    async def keep_calling():
        while True:
            await foresign.call("workspace.list_files")

    project.allow_all(**DENY)
    async with project.running() as foresign:
        calling = asyncio.create_task(keep_calling())
        project.allow_all()
        await in_force(project, foresign)
        calling.cancel()
        assert (await foresign.call("workspace.list_files")).outcome
    old, new = project.records("policy")
    verdicts = {(it["policy"], it["decision"], it.get("cause")) for it in project.records("decision")}
    assert (verdicts, new["removed"]) == ({(old["policy"], "deny", None), (new["policy"], "allow", None)}, ["no"])


async def test_each_decision_names_the_pack_that_made_it(either):
    await change_under_load(either)


async def test_a_shared_opa_changes_packs_without_a_stray_denial(rego):
    port = free_port()
    rego.configure(policy={"opa_url": f"http://127.0.0.1:{port}"})
    async with serving(
        port, bin_of("opa") / "opa", "run", "--server", "--skip-version-check", "--addr", f"127.0.0.1:{port}"
    ):
        await change_under_load(rego)


@pytest.mark.parametrize("broken", ["", "{{ nonsense"])
async def test_a_broken_pack_leaves_the_last_good_one_and_says_so(either, broken):
    extra = either.policies / f"extra.{either.language}"
    async with either.running() as foresign:
        extra.write_text(broken)
        [refusal] = await until(lambda: either.records("policy_refused"))
        assert extra.name in refusal["details"]["problem"]
        assert (await foresign.call("workspace.list_files")).outcome
        extra.unlink()
        await until(lambda: len(either.records("policy")) == 2)


async def test_a_config_maps_swap_of_symlinks_is_one_change(project):
    folder = project.policies
    for version, text in ("..1", ALLOW_ALL["cedar"]), ("..2", DENY["cedar"]):
        (folder / version).mkdir()
        (folder / version / "rules.cedar").write_text(text)
    (folder / "rules.cedar").unlink()
    (folder / "..data").symlink_to("..1")
    (folder / "rules.cedar").symlink_to("..data/rules.cedar")
    async with project.running() as foresign:
        (folder / "..new").symlink_to("..2")
        (folder / "..new").replace(folder / "..data")
        shutil.rmtree(folder / "..1")
        await in_force(project, foresign)
        assert (await foresign.decision("workspace.list_files")).rules == ("no",)
    assert (len(project.records("policy")), project.records("policy_refused")) == (2, [])


async def test_a_file_that_is_still_being_written_is_not_loaded(project, monkeypatch):
    from foresign.gate import reload

    look, lines = reload.fingerprint_of, [f'@id("{n}") forbid (principal, action, resource);\n' for n in range(7)]

    def write_between_looks(folder):
        if lines:
            with (folder / "rules.cedar").open("a") as file:
                file.write(lines.pop())
        return look(folder)

    monkeypatch.setattr(reload, "fingerprint_of", write_between_looks)
    async with project.running() as foresign:
        await until(lambda: len(foresign.services.reloader.pack.rules) == 8)
    assert len(project.records("policy")) == 2
