"""What a shadow pack has found."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

WIDE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "shadow_pack",
        sa.Column("digest", sa.String(), primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("first_loaded", "last_loaded")),
        sa.Column("problem", sa.String(), nullable=True),
        *(sa.Column(name, WIDE, nullable=False) for name in ("judged", "retraced")),
        sa.Column("skipped", sa.JSON(), nullable=False),
    )
    op.create_table(
        "shadow_change",
        sa.Column("digest", sa.String(), primary_key=True),
        sa.Column("record", WIDE, primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("kind", "capability", "before", "after")),
        sa.Column("entry", sa.JSON(), nullable=False),
    )
