"""Where the clock has been. History no longer ends with a process, so what did is given a day."""

import sqlalchemy as sa
from alembic import op

from foresign.model.clock import system_clock
from foresign.model.times import stamp

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "clock_trail",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("last", "settling", "settled")),
        *(sa.Column(name, sa.String(), nullable=True) for name in ("left_at", "went_back_to")),
    )
    tomorrow = stamp(system_clock(), 24 * 3600)
    for name in "mark", "sighting":
        table = sa.table(name, sa.column("expires"))
        op.execute(table.update().where(table.c.expires.is_(None)).values(expires=tomorrow))
