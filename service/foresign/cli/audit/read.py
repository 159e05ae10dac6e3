"""foresign audit key, checkpoint and tail"""

from foresign.cli.log_access import opened, reading
from foresign.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, LimitOption
from foresign.cli.output import print_json, print_table
from foresign.evidence.stories.reader import with_stories
from foresign.evidence.stories.story import Story
from foresign.model.times import when
from foresign.store.records import Entry, newest, newest_checkpoint


def key(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    with opened(config_file) as (_, log):
        print_json({"key": str(log.key.verifier)}) if as_json else print(log.key.verifier)


def checkpoint(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    with reading(config_file) as connection:
        note = newest_checkpoint(connection)
    print_json({"note": note}) if as_json else print(note, end="")


def tail(
    limit: LimitOption = 20,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    with reading(config_file) as connection:
        entries = list(with_stories(connection, newest(connection, limit=limit)))
    if as_json:
        print_json([{**entry.as_json(), **_of_the_call(story)} for entry, story in entries])
    else:
        headings = "#", "TIME (UTC)", "TYPE", "PRINCIPAL", "CAPABILITY", "WHAT", "ITS CALL"
        print_table(headings, (_row(entry, story) for entry, story in entries))


def _of_the_call(story: Story | None) -> dict[str, object]:
    return {"call_status": story.state, "first_record": story.index, "attempts": story.attempts} if story else {}


def _row(entry: Entry, story: Story | None) -> tuple[object, ...]:
    body = entry.body
    names = body["type"], body.get("principal", ""), body.get("capability", "")
    call = f"#{story.index} {story.in_words}" if story else ""
    return entry.index, when(body["time"]), *names, entry.summary, call
