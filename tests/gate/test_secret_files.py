"""A search that reads through a secret file shows none of its values, and all other text as it was."""

import os

import pytest

from foresign.facts.files.globs import expressions_of
from foresign.model.call import Call, Enforcer
from foresign.model.capability import PathContext
from foresign.support.known_secrets import files
from foresign.support.known_secrets.files import Search, TooMuchError, secrets_in_file
from foresign.support.known_secrets.matching import MASK, KnownSecrets
from tests.gate.test_own_secrets import KEY, stored
from tests.gate.test_redaction import text
from tests.rig import AGENT, tool

GLOBS = ["**/.env", "**/.env.*", "!**/.env.example"]
FACTS = f"[paths]\nsecret = {GLOBS}\n"
ORDINARY = """DEBUG=true
PORT=3000
HOST=localhost
STAGE=production
SITE=https://shop.example/api/v2?lang=en
KEY_FILE=/etc/ssl/private/shop.key
TOKEN_TTL=3600
PASSWORD_MIN_LENGTH=8
USE_KEY=1
API_TOKEN=
OTHER_TOKEN=${API_TOKEN}
"""


def masked(name, content, printed=None):
    return KnownSecrets(secrets_in_file(name, content.encode())).without(printed or content)


@pytest.mark.parametrize(
    ("name", "content", "value"),
    [
        (".env", "DB_PASSWORD=@\n", "hunter2"),
        (".env", "DB_PASSWORD=@ # rotate in May\n", "swordfish"),
        (".env", "DB_PASSWORD_PROD=@\n", "production"),
        (".env", "export PIN='@'\n", "4821"),
        (".env", 'PASS="@"\n', 'a\\"b$c#d'),
        (".env", 'PHRASE="@"\n', "correct horse battery staple"),
        (".env", "DB_NAME=@\n", "shop_eu"),
        (".env", "# OLD_PASSWORD=@\n", "hunter2"),
        (".env", "ACME=@\n", KEY),
        (".env", "SECRET=@\n", "/x9Kq2Lw8/Zr4Tb7Vn3Md5Hs"),
        (".env", "DATABASE_URL=postgres://app:@\x01db:5432/shop\n", "app"),
        (".env", "HOOK=https://hooks.example/services/@\n", KEY),
        (".env", 'KEY="-----BEGIN KEY-----\n@\n-----END KEY-----"\n', KEY * 4),
        ("id_rsa", "-----BEGIN RSA PRIVATE KEY-----\n@\n-----END RSA PRIVATE KEY-----\n", KEY * 4),
        ("secrets.json", '{"db":{"password":"@","port":5432}}', "swordfish"),
        ("secrets.yaml", "db:\n  password:\n    @\n  port: 5432\n", "swordfish"),
        ("secrets.yaml", 'password: @\nbroken: ["\n', "swordfish"),
        ("secrets.toml", 'db = { password = "@", port = 5432 }\n', "swordfish"),
        ("credentials", "[default]\naws_secret_access_key = @\n", "wJ4lr/K7MDen+bPxRfi9Y"),
        (".npmrc", "//registry.example/:_authToken=@\n", KEY),
        (".netrc", "machine a.example login ann password @\n", "swordfish"),
        (".pgpass", "db:5432:shop:ann:@\n", "swordfish"),
        (".git-credentials", "https://ann:@\x01git.example\n", "swordfish"),
        (".vault-token", "@", KEY),
        ("settings.xml", "<server><password>@</password></server>", "swordfish"),
    ],
)
def test_a_value_is_masked_whole_and_alone(name, content, value):
    before, after = (part.replace("\x01", "@") for part in content.split("@"))
    assert masked(name, before + value + after) == before + MASK + after


def test_a_certificate_beside_a_key_is_no_secret():
    certificate = f"-----BEGIN CERTIFICATE-----\n{KEY * 3}\n-----END CERTIFICATE-----\n"
    assert masked("site.pem", certificate + KEY[::-1] * 4) == certificate + MASK


def test_ordinary_values_and_words_are_left_alone():
    code = "import swordfish  # shop_eu, on localhost:3000 in production; hunter23 is true"
    secrets = "A_PASSWORD=swordfish\nDB_NAME=shop_eu\nB_PASSWORD=hunter2\n"
    assert masked(".env", ORDINARY + secrets, ORDINARY + code) == ORDINARY + code


@pytest.mark.parametrize(
    "lead",
    [
        "./.env:3:DB_PASSWORD=",
        "3-DB_PASSWORD=",
        "PASSWORD=",
        "./.env:3:",
        "",
        "a\n",
        "DB_\x1b[01;31mPASSWORD\x1b[m\x1b[K=",
    ],
)
def test_a_wordy_password_is_masked_however_grep_prints_its_line(lead):
    assert masked(".env", "DB_PASSWORD=swordfish", f"{lead}swordfish\n") == f"{lead}{MASK}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \t\n"])
def test_a_file_as_people_save_it_gives_the_same_values(encoding, line_end):
    content = "DB_PASSWORD=swordfish\n# café\nAPI_KEY=hunter2\n"
    saved = content.replace("\n", line_end).encode(encoding)
    assert set(secrets_in_file(".env", saved)) == set(secrets_in_file(".env", content.encode())) != set()


def test_secret_files_are_found_at_any_depth_and_a_pipe_is_not_opened(tmp_path):
    for name, value in {"in/a/b/.ENV.local": "deep1234", "in/.env.example": "sample12", "out/.env": "linked12"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"TOKEN={value}")
    os.mkfifo(tmp_path / "in/.env")
    (tmp_path / "in/link").symlink_to(tmp_path)
    for follows_links, last in (False, "linked12"), (True, MASK):
        known = Search([str(tmp_path / "in")], follows_links, *expressions_of(GLOBS)).secrets()
        assert known.without("deep1234 sample12 linked12") == f"{MASK} sample12 {last}"


def test_what_a_program_prints_loses_the_secrets_near_it_and_nothing_else(tmp_path):
    (tmp_path / "shop/.git").mkdir(parents=True)
    (tmp_path / "shop/api").mkdir()
    (tmp_path / ".env").write_text("TOKEN=outside1")
    (tmp_path / "shop/.env").write_text("TOKEN=above123\nDB_NAME=shop\nPASSWORD=password\nDB_PASSWORD=swordfish")
    (tmp_path / "shop/api/.env").write_text("TOKEN=beside12")
    (tmp_path / "shop/.sh_history").write_text(f"git show {'0a' * 20}")
    known = Search([], False, *expressions_of([*GLOBS, "**/.*_history"]), [str(tmp_path / "shop/api")]).secrets()
    code = f"outside1 DB_NAME=shop login(password=password) password: swordfish {'0a' * 20}"
    assert (
        known.without(f"above123 beside12 DB_PASSWORD=swordfish {code}") == f"{MASK} {MASK} DB_PASSWORD={MASK} {code}"
    )


def test_a_password_that_is_the_word_password_hides_no_code():
    assert masked(".env", "DB_PASSWORD=password") == f"DB_PASSWORD={MASK}"
    assert masked(".env", "DB_PASSWORD=password", "login(password=password)") == "login(password=password)"


@pytest.mark.parametrize(
    "printed",
    [
        "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n+A_PASSWORD=code\n--- a/a b/.env\t\n+++ /dev/null\n-DB_PASSWORD=%\n",
        "--- .env\r\n+++ .env\r\n@@ -1 +1,2 @@\r\n DB_PASSWORD=%\r\n+PORT=3000\r\n",
        "./app.py:1:A_PASSWORD=code\n./api/.env:3:DB_PASSWORD=%\n.env.example:B_PASSWORD=sample\n",
    ],
)
def test_lines_that_are_given_as_a_secret_files_are_masked_though_the_file_is_gone(printed):
    result = {"stdout": printed.replace("%", "swordfish")}
    known = Search([], False, *expressions_of(GLOBS)).secrets(result)
    assert known.without(result) == {"stdout": printed.replace("%", MASK)}


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_BYTES", "MAX_VALUES"])
def test_a_limit_refuses(tmp_path, monkeypatch, limit):
    for name in ".env", ".env.local":
        (tmp_path / name).write_text(f"TOKEN=in{name}")
    monkeypatch.setattr(files, limit, 1)
    with pytest.raises(TooMuchError, match="search a smaller folder"):
        Search([str(tmp_path)], False, *expressions_of(GLOBS)).secrets()


@pytest.mark.parametrize(
    ("command", "folders"),
    [
        ("grep -rn PASSWORD .", ["/a"]),
        ("grep -rn PASSWORD", ["/a"]),
        ("grep -r -e PASSWORD src ../b", ["/a/src", "/b"]),
        ("grep -r -A 3 PASSWORD", ["/a"]),
        ("rg --sort path PASSWORD", ["/a", "/a/PASSWORD"]),
        ("grep -r PASSWORD src/*", ["/a/src"]),
        ("cd src && rg PASSWORD | head", ["/a/src"]),
        ("git -C src grep PASSWORD HEAD", ["/a/src", "/a/src/HEAD"]),
        ("find src -type f -exec cat {} +", ["/a/src"]),
        ("find src -type f | xargs grep PASSWORD", ["/a/src"]),
        ("git ls-files | xargs cat", ["/a"]),
        ("cat $(grep -rl PASSWORD src)", ["/a/src"]),
        ("diff -r src ../b", ["/a/src", "/b"]),
        ("ls -R; find . -name a; grep PASSWORD a.py; git status; cat a | rg b; rg -l a", []),
    ],
)
async def test_only_a_search_has_its_folders_looked_through(project, command, folders):
    project.allow_all(FACTS)
    enforcer = Enforcer("agent", where=PathContext(("/a",), False))
    async with project.running() as foresign:
        call = Call(AGENT, "host.shell", {"command": command, "cwd": "/a"}, enforcer=enforcer)
        ruling = (await foresign.services.gate.authorize(call)).ruling
    assert (ruling.allowed, ruling.search["folders"]) == (True, folders)


async def test_a_git_servers_patch_of_a_secret_file_is_masked(project):
    project.allow_all(FACTS)
    patch = "--- .env\n+++ .env\n@@ -1 +0,0 @@\n-DB_PASSWORD="
    project.upstream("up", tool("git_show"), script={"results": {"git_show": text(f"{patch}swordfish")}})
    async with project.running() as foresign:
        assert (await foresign.tool("up__git_show"))["content"][0]["text"] == patch + MASK


async def test_a_servers_search_is_masked_and_past_a_limit_only_a_search_is_withheld(project, monkeypatch):
    project.configure(audit={"redact": []})
    project.allow_all(FACTS)
    (project.workspace / ".env").write_text("DB_PASSWORD=swordfish\n")
    results = {"search_files": text(".env:1:DB_PASSWORD=swordfish"), "list_directory": text(".env")}
    project.upstream("up", *(tool(name, path="string") for name in results), script={"results": results})
    async with project.running() as foresign:
        found = await foresign.tool("up__search_files", path=str(project.workspace))
        monkeypatch.setattr(files, "MAX_ENTRIES", 0)
        assert "search a smaller folder" in await foresign.error("up__search_files", path=str(project.workspace))
        listed = await foresign.tool("up__list_directory", path=str(project.workspace))
    assert (found["content"][0]["text"], listed["content"][0]["text"]) == (f".env:1:DB_PASSWORD={MASK}", ".env")
    assert "swordfish" not in stored(project)
