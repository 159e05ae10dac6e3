"""Grants, people's other names, and plans that were made before anything untrusted was read."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "standing_grant",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("principal", sa.String(), nullable=False, index=True),
        sa.Column("owner", sa.String(), nullable=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("approval", "capability", "created", "expires")),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("reach", "requirements", "approvers", "aliases")),
    )
    op.add_column("approval", sa.Column("aliases", sa.JSON(), nullable=True))
    op.add_column("approval", sa.Column("reach", sa.JSON(), nullable=True))
    op.add_column("visit", sa.Column("name", sa.String(), nullable=True))
    op.add_column("visit", sa.Column("aliases", sa.JSON(), nullable=True))
    op.add_column("plan", sa.Column("is_untainted", sa.Boolean(), nullable=True))
