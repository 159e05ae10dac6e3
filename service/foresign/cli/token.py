"""foresign token"""

from functools import partial
from typing import Annotated

import typer

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    administering,
    duration,
    group,
    opened,
    print_json,
    print_table,
    say,
)
from foresign.model.principal import Principal

app = group("Issue and withdraw tokens for HTTP callers and for people who approve.")

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The principal that it stands for.")]


@app.command()
def create(
    name: NameArgument,
    groups: Annotated[list[str] | None, typer.Option("--group", metavar="G", help="May be repeated.")] = None,
    person: Annotated[bool, typer.Option("--person", help="For a person, who may vote and use the console.")] = False,
    owner: Annotated[str | None, typer.Option(metavar="P", help="The person who answers for this agent.")] = None,
    expires: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 30d. By default, never.")] = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Print a new token. Only its hash is kept, so it cannot be shown again."""
    from foresign.store import tokens

    secret, holder = tokens.new_secret(), Principal(name, frozenset(groups or ()), owner=owner, is_person=person)
    lifetime = duration(expires, "--expires") if expires else None
    with administering(config_file) as (log, operator):
        log.write(partial(tokens.create, secret=secret, holder=holder, lifetime=lifetime, operator=operator))
    print_json({"name": name, "token": secret}) if as_json else print(secret)


@app.command("list")
def list_tokens(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List every token's holder and state."""
    from foresign.store.tokens import all_tokens

    with opened(config_file) as (_, log), log.database.reading() as connection:
        found = [(token, token.state(log.clock())) for token in all_tokens(connection)]
    if as_json:
        print_json([{**token.as_json(), "state": state} for token, state in found])
        return
    rows = [
        (
            it.name,
            state,
            "person" if it.is_person else "agent",
            ",".join(it.groups),
            it.owner or "",
            (it.expires or "never")[:19],
        )
        for it, state in found
    ]
    print_table(("NAME", "STATE", "KIND", "GROUPS", "OWNER", "EXPIRES (UTC)"), rows)


@app.command()
def expire(
    name: NameArgument,
    after: Annotated[str | None, typer.Option("--in", metavar="DURATION", help="By default, now.")] = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Set when a token stops working."""
    from foresign.store import tokens

    seconds = duration(after, "--in") if after else 0
    with administering(config_file) as (log, operator):
        token = log.write(partial(tokens.expire, name=name, seconds=seconds, operator=operator))
    say(f"The token of {name} expires at {token.expires}.")


@app.command()
def revoke(name: NameArgument, config_file: ConfigOption = DEFAULT_CONFIG) -> None:
    """Stop a token from working, at once and in every process."""
    from foresign.store import tokens

    with administering(config_file) as (log, operator):
        log.write(partial(tokens.revoke, name=name, operator=operator))
    say(f"The token of {name} is revoked.")
