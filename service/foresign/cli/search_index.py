"""Opening the log for a command that searches it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from sqlalchemy import Connection

from foresign.cli.output import progress
from foresign.config import load_config
from foresign.evidence.search.index import catch_up
from foresign.store.log import open_to_read


@contextmanager
def indexed(config_file: Path) -> Iterator[Connection]:
    """For reading, once the search index has caught up. Only an index that is behind is written to."""
    with open_to_read(load_config(config_file, needs=())) as database:
        with ExitStack() as stack:
            bar = cache(lambda: stack.enter_context(progress("Indexing")))  # most often there is nothing to draw
            catch_up(database, lambda done, total: bar()(done, total))
        with database.reading() as connection:
            yield connection
