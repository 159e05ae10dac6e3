"""Real searches, between the hook's two events: the model and the log get no key, token or secret file's value."""

import asyncio
import json
import subprocess

import pytest

from foresign.support.known_secrets.matching import MASK
from tests.cli.test_secrets_stay_out import staged
from tests.gate.test_own_secrets import parts_of
from tests.gate.test_secret_files import FACTS
from tests.hooks.events import Hook, event

pytestmark = pytest.mark.slow
VALUES = "swordfish", "hunter2"


@pytest.fixture
def shop(repository):
    (repository / "api").mkdir()
    (repository / "docs").mkdir()
    (repository / "api/.env").write_text("DB_PASSWORD=swordfish\nMAIL_PASSWORD=hunter2\nPASSWORD_RESET=true\n")
    (repository / "api/app.py").write_text('visit("localhost:3000")  # to reset a PASSWORD\n')
    subprocess.run(["git", "-C", repository, "add", "api"], check=True)
    return repository


def shown(hook, command, folder):
    """What Claude Code's model gets."""
    assert hook.verdict("claude", command, folder) == "allow"
    printed = subprocess.run(["sh", "-c", command], cwd=folder, capture_output=True, text=True).stdout
    answer = hook.output("claude", command, folder, result=printed)
    return json.loads(answer)["hookSpecificOutput"]["updatedToolOutput"]["stdout"] if answer else printed


def exported(project):
    export = project.root / "export.jsonl"
    assert project.cli("audit", "export", "-o", export).code == 0
    return export.read_text()


def test_a_search_over_the_state_folder_shows_no_key_under_a_pack_that_masks_nothing(project, hook):
    project.configure(audit={"redact": []})
    project.allow_all()
    said = shown(hook, "grep -rnI KEY .", project.folder) + shown(hook, "grep -rhI '^[0-9a-f]*$' .", project.folder)
    assert f"signing.key:1:{MASK}" in said
    assert [part for part in parts_of(project.config.key_file) if part in said + exported(project)] == []
    assert hook.verdict("cursor", "grep -rn KEY .", project.folder) == "deny"
    assert staged(project.folder) == {"foresign.toml", "policies/rules.cedar"}


def test_a_search_beside_a_secret_file_needs_no_person_and_shows_no_value(project, hook, shop):
    for command in "grep -rn PASSWORD .", "grep -rh PASSWORD", "git grep PASSWORD":
        said = shown(hook, command, shop)
        assert (f"DB_PASSWORD={MASK}" in said, "PASSWORD_RESET=true" in said, "localhost:3000" in said) == (True,) * 3
    given, lines = {"pattern": "PASSWORD", "output_mode": "content"}, {"content": "api/.env:2:MAIL_PASSWORD=hunter2"}
    assert hook.verdict("claude", given, shop, "Grep") == "allow"
    assert MASK in hook.run("claude", event("claude", given, shop, "Grep", "a") | {"tool_response": lines}).stdout
    assert [value for value in VALUES if value in exported(project)] == []


def test_history_a_programs_output_and_a_saved_search_show_no_value(project, hook, shop):
    project.allow_all(FACTS)
    commit = ["git", "-C", shop, "-c", "user.name=Ann", "-c", "user.email=ann@example.com", "commit", "-qm", "Add"]
    subprocess.run(commit, check=True)
    (shop / "api/.env").write_text("DB_PASSWORD=swordfish\nMAIL_PASSWORD=changed77\n")
    (shop / "api/test.sh").write_text('. ./.env; echo "cannot sign in with $MAIL_PASSWORD"')
    shown(hook, "grep -rn PASSWORD api > found.txt", shop)
    for command in "git log -p", "git diff", "cd api && sh test.sh", "cat found.txt":
        said = shown(hook, command, shop)
        assert (MASK in said, [value for value in (*VALUES, "changed77") if value in said]) == (True, [])


def test_the_file_that_holds_the_rest_of_a_long_output_is_masked_too(hook, home, shop):
    (saved := home / "output.txt").write_text("a\n./api/.env:1:DB_PASSWORD=swordfish\n")
    hook.output("claude", "grep -rn . .", shop)
    response = {"stdout": "a", "persistedOutputPath": str(saved)}
    hook.run("claude", event("claude", "grep -rn . .", shop, result="a") | {"tool_response": response})
    assert saved.read_text() == f"a\n./api/.env:1:DB_PASSWORD={MASK}\n"


def test_a_host_that_cannot_mask_may_search_only_where_no_secret_file_is(project, hook, shop):
    project.allow_all(FACTS)
    verdicts = [hook.verdict("cursor", command, shop) for command in ("grep -r a .", "grep -r a docs", "ls -R")]
    assert verdicts == ["deny", "allow", "allow"]
    assert [record["decision"] for record in project.records("decision")] == ["deny", "allow", "allow"]


async def test_a_laptop_masks_its_own_files_and_token_before_it_reports(project, home, shop):
    project.configure(audit={"redact": []})
    project.allow_all(FACTS)
    (shop / "token").write_text(token := project.token("laptop"))
    async with project.over_http() as foresign:
        hook = Hook(home, "--url", foresign.url, "--token-file", shop / "token")
        said = await asyncio.to_thread(shown, hook, "find api -type f -exec cat {} + ; grep -rI fsg_ .", shop)
    assert said.count(MASK) == 3
    assert [secret for secret in (*VALUES, token) if secret in said + exported(project)] == []
    assert "redacted" not in project.records("outcome")[0]  # the server was sent nothing to mask


def test_a_token_in_place_of_its_file_is_not_repeated(home, repository):
    for token in f"fsg_{'a' * 43}", f"{home}/fsg_{'a' * 43}", "eyJa.eyJb.aaaa":
        said = Hook(home, "--url", "http://127.0.0.1:1", "--token-file", token).output("claude", "ls", repository)
        assert ("deny" in said, "aaaa" in said) == (True, False)
