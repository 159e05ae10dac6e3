"""Opening the log for a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection

from foresign.approvals.operator import operator_name
from foresign.config import Config, load_config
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
