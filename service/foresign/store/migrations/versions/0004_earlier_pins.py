"""More than one accepted definition for a tool."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "earlier_pin",
        *(sa.Column(name, sa.String(), primary_key=True) for name in ("capability", "digest")),
        sa.Column("definition", sa.String(), nullable=False),
    )
