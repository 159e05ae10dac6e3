"""The search index gains words for retried and refused calls, and for `xn--` hosts. So every call is indexed again."""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.execute("UPDATE index_mark SET reached = 0")
