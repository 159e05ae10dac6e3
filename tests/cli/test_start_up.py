"""What a command may load, and what a command that only reads may need."""

import subprocess
import sys

import pytest

from foresign.cli import main
from foresign.cli.commands import FORESIGN, Group
from foresign.config import load_config
from foresign.store.log import open_log

SLOW_TO_IMPORT = {
    *("alembic", "anthropic", "cedarpy", "httpx2", "jinja2", "mcp", "openai", "rich"),
    *("sqlalchemy", "sqlglot", "starlette", "structlog", "tree_sitter", "uvicorn"),
}
JUDGING = {"cedarpy", "rich", "structlog"}  # structlog imports rich
READERS = [
    "approvals list",
    "approvals grants",
    "audit checkpoint",
    "audit search",
    "audit tail",
    "history list",
    "pause --list",
    "plans list",
    "token list",
    "tools diff",
]


def modules_loaded_by(*arguments):
    program = "import sys; from foresign.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("group", [[], ["policy"]])
def test_a_list_of_commands_imports_none_of_them(group):
    loaded = modules_loaded_by(*group, "--help")
    own = {name for name in loaded if name.startswith("foresign.cli.")}
    assert (own, loaded & SLOW_TO_IMPORT) == ({"foresign.cli.commands", "foresign.cli.entry"}, set())


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("policy eval workspace.list_files", JUDGING),
        ("approvals list", {"sqlalchemy"}),
        ("audit search", {"sqlalchemy"}),
    ],
)
def test_a_short_command_loads_no_slow_library_that_it_does_not_use(project, command, allowed):
    assert project.cli("audit", "search").code == 0  # which begins the log
    assert modules_loaded_by(*command.split(), "-c", project.config_file) & SLOW_TO_IMPORT <= allowed


def test_every_listed_command_can_be_loaded():
    for entry in FORESIGN:
        for words in [[command.name] for command in entry.commands] if isinstance(entry, Group) else [[]]:
            with pytest.raises(SystemExit, match=r"^0$"):
                main([entry.name, *words, "--help"])


@pytest.mark.each_database
def test_a_command_that_only_reads_needs_neither_the_key_nor_the_write_lock(project):
    project.token("ann")
    before = [project.cli(*command.split()) for command in READERS]
    config = load_config(project.config_file)
    with open_log(config) as log, log.database.writing():
        config.key_file.unlink()
        assert [project.cli(*command.split()) for command in READERS] == before
    assert {result.code for result in before} == {0}


@pytest.mark.parametrize("group", [[], *([entry.name] for entry in FORESIGN if isinstance(entry, Group))])
def test_a_list_of_commands_cuts_no_summary_short(group, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*group, "--help"])
    assert "..." not in capsys.readouterr().out.split("Commands:")[1]
