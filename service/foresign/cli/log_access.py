"""Opening the log for a command."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from sqlalchemy import Connection

from foresign.approvals.operator import operator_name
from foresign.cli.common import progress
from foresign.config import Config, load_config
from foresign.evidence.search.index import catch_up
from foresign.store.log import Log, open_log, open_to_read


@contextmanager
def opened(config_file: Path) -> Iterator[tuple[Config, Log]]:
    config = load_config(config_file, needs=())
    with open_log(config) as log:
        yield config, log


@contextmanager
def administering(config_file: Path) -> Iterator[tuple[Log, str]]:
    """The log, and the name of the operator who is about to change something."""
    with opened(config_file) as (config, log):
        yield log, operator_name(log.database, config)


@contextmanager
def reading(config_file: Path) -> Iterator[Connection]:
    with open_to_read(load_config(config_file, needs=())) as database, database.reading() as connection:
        yield connection


@contextmanager
def indexed(config_file: Path) -> Iterator[Connection]:
    """For reading, once the search index has caught up. Only an index that is behind is written to."""
    with open_to_read(load_config(config_file, needs=())) as database:
        with ExitStack() as stack:
            bar = cache(lambda: stack.enter_context(progress("Indexing")))  # most often there is nothing to draw
            catch_up(database, lambda done, total: bar()(done, total))
        with database.reading() as connection:
            yield connection
