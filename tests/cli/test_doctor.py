import shutil

import pytest

from foresign.model.capability import Capability
from foresign.store import pins
from foresign.store.log import open_log
from tests.rig import tool


def examine(project, status="fail"):
    done = project.cli("doctor", "--json")
    assert done.code == (0 if done.json["ok"] else 1)
    assert all(it["advice"] for it in done.json["checks"] if it["status"] == "fail")
    return {it["check"]: f"{it['message']}; {it['advice']}" for it in done.json["checks"] if it["status"] == status}


def test_a_sound_set_up_is_neither_faulted_nor_touched(either):
    upstream = either.upstream("a", tool("peek"))
    assert examine(either) == {}
    assert upstream.calls == []
    assert not either.config.state_dir.exists()


def test_a_bad_configuration_is_not_taken_for_a_failed_check(project):
    project.configure(stat_dir="x")
    assert project.cli("doctor").code == 2


def test_one_fault_does_not_hide_the_others(project):
    project.upstream("locked", env={"KEY": "${FORESIGN_TEST_UNSET}"})
    project.upstream("mixed", tool("good"), {"name": "bad", "inputSchema": {"type": "array"}})
    project.configure(upstreams={"gone": {"command": "/no/such/server"}})
    project.policy(cedar="permit (")
    faults = examine(project)
    assert faults.keys() == {"variables", "policy", "upstream", "tools"}
    assert "upstreams.locked.env.KEY needs the environment variable FORESIGN_TEST_UNSET" in faults["variables"]
    assert "mixed.bad" in faults["tools"]
    assert "FAIL  upstream: gone" in project.cli("doctor").out


def test_a_missing_opa_is_not_passed_over(rego):
    rego.configure(policy={"opa_binary": "/no/such/opa"})
    assert "opa" in examine(rego)["policy"].lower()


def test_an_exposed_or_lost_key_is_not_passed_over(project):
    project.records()
    assert examine(project) == {}
    project.config.state_dir.chmod(0o755)
    project.config.key_file.chmod(0o644)
    assert examine(project).keys() == {"state", "key"}
    project.config.key_file.unlink()
    assert "signing key is missing" in examine(project)["log"]


@pytest.mark.parametrize("argument", ["{root}", ".", "--dir=policies/", "{root}/link", "{root}:/data"])
def test_an_upstream_that_can_reach_own_files_is_not_passed_over(project, argument):
    (project.root / "link").symlink_to(project.folder)
    project.upstream("files")
    project.settings["upstreams"]["files"]["args"].append(argument.format(root=project.root))
    project.configure()
    assert "files can reach" in examine(project)["own-files"]


def test_a_folder_beside_own_files_is_not_flagged(project):
    project.upstream("files", path_root=project.workspace)
    assert examine(project) == {}


def test_a_changed_tool_is_not_passed_over(project):
    def observe(definition):
        with open_log(project.config) as log:
            log.write(lambda transaction: pins.observe(transaction, [Capability("a", "peek", definition)]))

    project.upstream("a", tool("peek", path="string"))
    observe(tool("peek"))
    assert examine(project)["pins"].startswith("will be held back")
    observe(tool("peek", path="string"))
    assert examine(project)["pins"].startswith("held back")


def test_an_untagged_tool_is_a_note_and_not_a_fault(project):
    project.upstream("a", tool("peek"), tool("poke"))
    project.allow_all('[tags]\nread = ["a.peek"]\n')
    assert "covers: a.poke;" in examine(project, "note")["tags"]


def test_an_unset_address_is_one_fault_and_is_not_tried(rego):
    rego.configure(database="${FORESIGN_UNSET}", signing_key="key", policy={"opa_url": "${FORESIGN_UNSET}"})
    assert examine(rego).keys() == {"variables"}
    assert examine(rego, "note").keys() >= {"policy", "log"}


def test_a_pack_that_the_server_would_refuse_is_not_passed_over(project):
    project.allow_all(cedar='forbid (principal, action == Action::"workspace.writefile", resource);')
    assert "workspace.write_file" in examine(project)["rules"]


async def test_a_log_that_was_deleted_under_a_server_is_not_taken_for_a_new_one(project):
    async with project.running():
        shutil.rmtree(project.config.state_dir)
        assert "the log is gone" in examine(project)["log"]


def test_a_pause_is_not_passed_over(project):
    project.cli("pause")
    assert examine(project, "note")["pause"].startswith("everything is paused")
    project.cli("resume")
    assert "pause" not in examine(project, "note")


def test_a_pack_that_masks_nothing_is_not_passed_over(either):
    either.allow_all()
    assert "reaches the model" in examine(either, "note")["masks"]
    either.use_pack()
    assert "masks" not in examine(either, "note")
