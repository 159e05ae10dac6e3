"""Each client's file, as people save it: with comments, a byte-order mark and Windows line ends."""

import json
import os
import tomllib

import pytest
import yaml

from tests.cli.test_import import Import, scripted, servers
from tests.rig import cli, tool

LOCAL = {"command": "srv", "args": ["-v"], "env": {"KEY": "${KEY}"}}
REMOTE = {"url": "https://a.example/mcp?features=docs", "headers": {"Authorization": "Bearer ${TOKEN}"}}
ENTRIES = """
  "local": {"command": "srv", "args": ["-v",], "env": {"KEY": "${env:KEY}"}},  // mine
  "remote": {"type": "http", "url": "URL", "headers": {"Authorization": "Bearer ${env:TOKEN}"}},
"""
FILES = {
    "bare.json": f"{{{ENTRIES}}}",
    "amp.json": f'{{"amp.mcpServers": {{{ENTRIES}}}}}',
    "devcontainer.json": f'{{"customizations": {{"vscode": {{"mcp": {{"servers": {{{ENTRIES}}}}}}}}}}}',
    "mcp_config.json": f'{{"mcpServers": {{{ENTRIES.replace("url", "serverUrl")}}}}}',
    "settings.json": """{"mcp": {"excluded": ["off"]}, "mcpServers": {"off": {"command": "a"},
      "local": {"command": "srv", "args": ["-v"], "env": {"KEY": "$KEY"}},
      "remote": {"httpUrl": "URL", "headers": {"Authorization": "Bearer $TOKEN"}}}}""",
    "config.toml": """model = "m"  # mine
      [mcp_servers.local]
      command = "srv"
      args = ["-v"]
      env_vars = ["KEY"]
      [mcp_servers.remote]
      url = "URL"
      bearer_token_env_var = "TOKEN"
      [mcp_servers.off]
      command = "a"
      enabled = false
      [projects."/a"]
      trust_level = "trusted"
    """,
    "other-opencode.jsonc": """{"mcp": {  /* mine */
      "local": {"type": "local", "command": ["srv", "-v"], "environment": {"KEY": "{env:KEY}"}, "enabled": true},
      "remote": {"type": "remote", "url": "URL", "oauth": false,
        "headers": {"Authorization": "Bearer {env:TOKEN}"}}}}""",
    "goose.yaml": """
extensions:
  developer: {type: builtin, name: developer}
  local: {type: stdio, cmd: srv, args: [-v], envs: {}, env_keys: [KEY]}
  remote: {type: streamable_http, uri: "URL", headers: {Authorization: "Bearer ${TOKEN}"}}""",
    "continue.yaml": """
mcpServers:
  - {name: local, command: srv, args: [-v], env: {KEY: "${{ secrets.KEY }}"}}
  - name: remote
    url: URL
    requestOptions: {headers: {Authorization: "Bearer ${{ secrets.TOKEN }}"}}""",
}
READERS = {"toml": tomllib.loads, "yaml": yaml.safe_load}


def saved(text):
    return text.replace("URL", REMOTE["url"]).replace("\n", "\r\n").encode("utf-8-sig")


@pytest.mark.parametrize("name", FILES)
def test_every_clients_file_gives_the_same_upstreams_and_an_entry_in_its_own_form(tmp_path, name):
    imported = Import(tmp_path, saved(FILES[name]), name)
    assert imported.upstreams == {"local": LOCAL, "remote": REMOTE}
    entry = imported.done.out.rpartition("without Foresign.\n")[2]
    assert "foresign" in str(READERS.get(name.rpartition(".")[2], json.loads)(entry))
    (tmp_path / "again").mkdir()
    assert "it is Foresign itself" in Import(tmp_path / "again", entry.encode(), name).done.out


def test_zeds_servers_in_both_its_forms(tmp_path):
    text = """// Zed settings
    {"theme": "a", "context_servers": {"old": {"command": {"path": "srv", "args": ["-v"]}, "settings": {}},
     "new": {"source": "custom", "command": "srv", "args": ["-v"]},
     "plugin": {"source": "extension", "settings": {}},}}"""
    imported = Import(tmp_path, saved(text), "settings.json")
    assert imported.upstreams == {name: {"command": "srv", "args": ["-v"]} for name in ("old", "new")}
    assert ("plugin: the client installs" in imported.done.out, "context_servers" in imported.done.out) == (True, True)


def test_a_server_starts_as_its_client_started_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    _, entry = scripted(tmp_path, tool("a"))
    (tmp_path / "srv").symlink_to(entry["command"])
    written = {"command": "~/srv", "args": [entry["args"][0], "~/script.json"], "env": {"PATH": "/opt/bin"}}
    imported = Import(tmp_path, {"servers": {"up": written}}, options=())
    assert (imported.upstreams["up"]["env"], imported.client_env) == ({"PATH": f"${{PATH}}{os.pathsep}/opt/bin"}, {})
    assert "of its 1 tools" in imported.done.out


def test_a_shell_starts_away_from_the_key_and_foresigns_own_tools_are_off(tmp_path):
    shell = {**tool("run_command", command="string"), "description": "Run a shell command"}
    _, entry = scripted(tmp_path, shell, tool("get_file", owner="string", repo="string", path="string"))
    imported = Import(tmp_path, servers(sh=entry), options=())
    settings = tomllib.loads(text := imported.config_file.read_text())
    assert [settings[it]["enabled"] for it in ("workspace", "planning", "checklist")] == [False] * 3
    assert ('paths = "remote"' in imported.done.out, "enabled = true" in imported.done.out) == (True, True)
    assert cli("doctor", "-c", imported.config_file).code == 0
    imported.config_file.write_text(text.replace('cwd = "workspace"', ""))
    assert cli("doctor", "-c", imported.config_file).code == 0
    imported.config_file.write_text(text.replace('cwd = "workspace"', 'cwd = "."'))
    assert "set upstreams.sh.cwd" in cli("doctor", "-c", imported.config_file).out


def test_a_folder_in_a_variable_is_not_taken_to_start_at_foresigns_own(tmp_path):
    files = {"command": "npx", "args": ["@modelcontextprotocol/server-filesystem", "${PROJECT:-.}"]}
    imported = Import(tmp_path, servers(files=files, web={"url": "https://a.example/?pw=correct-horse"}), ".mcp.json")
    assert ("path_root" in imported.upstreams["files"], "horse" in imported.everything) == (False, False)
