"""foresign-hook HOST --config FILE
foresign-hook HOST --url URL --token-file FILE

Judges the one event on standard input. HOST is claude, codex, gemini, copilot or cursor.
With --probe it reads no event, and only checks that Foresign answers.
"""

# A host lets a call through if its hook crashes, is slow, or prints anything but JSON. So whatever goes wrong here ends
# in a denial, before the host's own time-out. To allow, it prints nothing: a "yes" would skip the user's own prompt.

from __future__ import annotations

import json
import os
import signal
import sys

from foresign.hooks import HookError, OffLimitsError
from foresign.hooks.hosts import HOSTS, Host
from foresign.hooks.pending import REPORTED, Pending
from foresign.hooks.resident_link import Resident
from foresign.hooks.secrets import could_show_secrets, without_secrets_here
from foresign.hooks.tools import as_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from foresign.hooks.central_link import Central

DEADLINE_SECONDS = 20
EVALUATION = "/access/v1/evaluation"
SESSION_STARTS = ("SessionStart", "sessionStart")
JUDGED_ELSEWHERE = "elsewhere"
UNMASKABLE = "it would read through secret files, and this host cannot mask its output. Search a folder without them"
REPEATED = "Foresign withholds this result, as the host has already reported one for this call."


class _LateError(BaseException):
    """Not an `Exception`, so that nothing on the way can take it for its own."""


def main() -> None:
    installed_for, options = _arguments(sys.argv[1:])
    host = HOSTS[installed_for]({})
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(DEADLINE_SECONDS)
    try:
        if "--probe" in options:
            _link(options).post(EVALUATION, _request("host.internal", {"tool": "probe"}, {"dry_run": True}))["decision"]
            return
        event = _event_in(sys.stdin.buffer.read())
        name = (
            "cursor" if "cursor_version" in event else installed_for
        )  # it also starts the hooks in Claude Code's settings
        host = HOSTS[name](event)
        if event.get("hook_event_name") in SESSION_STARTS:
            _prepare_session(host)
            return
        host.read()
        answer = (_after if host.is_after else _before)(name, host, _link(options))
    except OffLimitsError as error:
        refuse = host.withhold if host.is_after else host.deny
        answer = refuse(f"Foresign: Denied: {error}. Do not retry it or work around it; tell the user.")
    except BaseException as error:
        signal.alarm(0)
        cause = str(error) if isinstance(error, HookError | OSError | _LateError) else type(error).__name__
        cause = without_secrets_here(cause, None, None)
        if "--probe" in options or not host.event:
            _refuse(f"Foresign could not judge this call: {cause}")
        if host.is_after:
            answer = host.withhold(f"The call ran, but Foresign withholds its result, as it could not mask it: {cause}")
        else:
            answer = host.deny(f"Denied, as Foresign could not judge this call: {cause}. Stop, and tell the user.")
    signal.alarm(0)
    if answer:
        print(json.dumps(answer), flush=True)


def _event_in(data: bytes) -> dict[str, Any]:
    try:
        if isinstance(event := json.loads(data), dict):
            return event
    except ValueError:
        pass
    raise HookError("the event is not a JSON object")


def _prepare_session(host: Host) -> None:
    try:
        host.prepare_session()
    except OSError as error:
        warning = f"Foresign cannot mask the output of commands that fail in this session: {error}"
        print(json.dumps({"systemMessage": warning}))


def _before(name: str, host: Host, link: Resident | Central) -> dict[str, Any] | None:
    (pending := Pending(link.folder, host)).begin()
    if not (request := _evaluation_of(name, host, link)):
        pending.add(JUDGED_ELSEWHERE, needs_masking=False)
        return None
    answer = link.post(EVALUATION, request)
    said = answer["context"]
    if answer["decision"] is not True:
        if said["record"] is None and isinstance(link, Resident):
            link.check_disk()
        return host.deny(f"Foresign: {said['advice']}")
    if (search := said.get("search")) and not host.can_mask:
        if not isinstance(link, Resident) and could_show_secrets(search, link.token_file):  # a resident has looked
            link.post("/v1/outcomes", {"call": said["call"], "status": "error", "result": f"Not run: {UNMASKABLE}"})
            return host.deny(f"Foresign: Denied: {UNMASKABLE}.")
        search = None
    pending.add(said["call"], needs_masking=bool(said["redact"]), search=search)
    return host.ask(f"Foresign: {said['reason']}") if said.get("ask") else None


def _after(name: str, host: Host, link: Resident | Central) -> dict[str, Any] | None:
    result = host.result
    call, needs_masking = (pending := Pending(link.folder, host)).take()
    if call == JUDGED_ELSEWHERE or not (call or host.has_run):
        return None
    if call == REPORTED:
        return host.withhold(REPEATED) if needs_masking else None
    shown = without_secrets_here(result, pending.search, None if isinstance(link, Resident) else link.token)
    report = {"status": host.status, "result": shown}
    if call:
        report["call"] = call
    elif request := _evaluation_of(name, host, link):
        report["evaluation"] = request
    else:
        return None
    try:
        answer = link.post("/v1/outcomes", report)
    except (Exception, _LateError):
        if needs_masking:
            raise
        answer = {"result": shown}  # the log will say that its outcome is unknown
    if answer.get("withheld"):
        return host.withhold(f"Foresign: {answer['result']}")
    return host.replace(answer["result"]) if answer["result"] != result else host.keep()


def _evaluation_of(name: str, host: Host, link: Resident | Central) -> dict[str, Any] | None:
    """None for a call that this Foresign's own gateway judges."""
    capability, arguments = as_call(name, host.tool, host.given, host.cwd)
    context: dict[str, Any] = {
        "session": host.session,
        "cwd": host.project,
        "can_ask": host.can_ask,
        "can_mask": host.can_mask,
    }
    if capability == "host.other":
        is_ours, context["also_known_as"] = _as_mcp_tool(name, host, link)
        if is_ours:
            return None
    request = _request(capability, arguments, context)
    if not isinstance(link, Resident):
        context["home"] = os.path.expanduser("~")
        context["readings"] = link.readings_for(request)
    return request


def _as_mcp_tool(name: str, host: Host, link: Resident | Central) -> tuple[bool, str]:
    """Return whether its server is this Foresign, and its name as `server.tool`."""
    from foresign.hooks.mcp_entries import could_be_ours, is_this_foresign, servers_of

    parts = host.tool.split("__", 2)
    try:
        servers = servers_of(name, host.tool, host.cwd)
        config, url = (link.config, None) if isinstance(link, Resident) else (None, link.url)
        is_ours = bool(servers) and all(
            could_be_ours(host.tool, own_name) and is_this_foresign(entry, config=config, url=url)
            for _, own_name, entry in servers
        )
    except (OSError, ValueError, AttributeError, TypeError):
        servers, is_ours = [], False
    names = {".".join(parts[1:])} if len(parts) == 3 and parts[0] == "mcp" else {f"{it[0]}.{it[1]}" for it in servers}
    return is_ours, names.pop() if len(names) == 1 else ""


def _request(capability: str, arguments: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    resource = {"type": "tool", "id": capability, "properties": {"arguments": arguments}}
    subject, action = {"type": "identity", "id": "self"}, {"name": "tools/call"}
    return {"subject": subject, "action": action, "resource": resource, "context": context}


def _link(options: dict[str, str]) -> Resident | Central:
    if "--config" in options:
        return Resident(options["--config"])
    from foresign.hooks.central_link import Central

    return Central(options["--url"], options["--token-file"])


def _arguments(words: list[str]) -> tuple[str, dict[str, str]]:
    probe = {"--probe": ""} if "--probe" in words else {}
    name, *rest = [it for it in words if it != "--probe"] or [""]
    options = dict(zip(rest[::2], rest[1::2], strict=False))
    if name not in HOSTS or len(rest) % 2 or set(options) not in ({"--config"}, {"--url", "--token-file"}):
        _refuse(__doc__ or "")
    return name, options | probe


def _give_up(*_: object) -> NoReturn:
    raise _LateError(f"there was no answer within {DEADLINE_SECONDS} s")


def _refuse(message: str) -> NoReturn:
    """Every host takes this exit code for a denial."""
    print(message, file=sys.stderr)
    sys.exit(2)
