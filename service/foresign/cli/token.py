"""foresign token"""

from functools import partial
from typing import Annotated

import typer

from foresign.cli.log_access import administering, reading
from foresign.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, duration
from foresign.cli.output import print_json, print_table, say
from foresign.model.clock import system_clock
from foresign.model.principal import Principal
from foresign.store import tokens

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The principal that it stands for.")]


def create(
    name: NameArgument,
    groups: Annotated[list[str] | None, typer.Option("--group", metavar="G", help="May be repeated.")] = None,
    person: Annotated[bool, typer.Option("--person", help="For a person, who may vote and use the console.")] = False,
    owner: Annotated[str | None, typer.Option(metavar="P", help="The person who answers for this agent.")] = None,
    expires: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 30d. By default, never.")] = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    secret, holder = tokens.new_secret(), Principal(name, frozenset(groups or ()), owner=owner, is_person=person)
    lifetime = duration(expires, "--expires") if expires else None
    with administering(config_file) as (log, operator):
        log.write(partial(tokens.create, secret=secret, holder=holder, lifetime=lifetime, operator=operator))
    print_json({"name": name, "token": secret}) if as_json else print(secret)


def list_tokens(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    with reading(config_file) as connection:
        found = [(token, token.state(system_clock())) for token in tokens.all_tokens(connection)]
    if as_json:
        print_json([{**token.as_json(), "state": state} for token, state in found])
        return
    rows = []
    for token, state in found:
        kind, expires = "person" if token.is_person else "agent", token.expires or "never"
        rows.append((token.name, state, kind, ",".join(token.groups), token.owner or "", expires[:19]))
    print_table(("NAME", "STATE", "KIND", "GROUPS", "OWNER", "EXPIRES (UTC)"), rows)


def expire(
    name: NameArgument,
    after: Annotated[str | None, typer.Option("--in", metavar="DURATION", help="By default, now.")] = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    seconds = duration(after, "--in") if after else 0
    with administering(config_file) as (log, operator):
        token = log.write(partial(tokens.expire, name=name, seconds=seconds, operator=operator))
    say(f"The token of {name} expires at {token.expires}.")


def revoke(name: NameArgument, config_file: ConfigOption = DEFAULT_CONFIG) -> None:
    with administering(config_file) as (log, operator):
        log.write(partial(tokens.revoke, name=name, operator=operator))
    say(f"The token of {name} is revoked.")
