"""A user's "no", and what a plan's step was permitted on."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "decline",
        sa.Column("fingerprint", sa.String(), primary_key=True),
        sa.Column("expires", sa.String(), nullable=False),
    )
    op.add_column("dispatch", sa.Column("grounds", sa.String(), nullable=True))
