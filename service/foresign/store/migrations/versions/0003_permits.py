"""Permits for tools that Foresign does not run."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "permit",
        sa.Column("call", sa.String(), primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("enforcer", "principal", "capability", "scope")),
        sa.Column("masks", sa.JSON(), nullable=False),
        sa.Column("has_secrets", sa.Boolean(), nullable=False),
        sa.Column("is_reported", sa.Boolean(), nullable=False),
        sa.Column("issued", sa.String(), nullable=False),
        sa.Column("deadline", sa.String(), nullable=True, index=True),
        sa.Column("expires", sa.String(), nullable=False, index=True),
    )
    op.create_index("ix_mark_principal", "mark", ["principal"])
