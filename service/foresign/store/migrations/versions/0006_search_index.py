"""The search index. It starts at the first record, and is filled in short transactions so that no call waits long."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    wide = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "call_index",
        sa.Column("story", wide, primary_key=True, autoincrement=False),
        *(sa.Column(it, sa.String(), nullable=False) for it in ("began", "ended", "principal", "capability", "status")),
    )
    op.create_table(
        "index_mark",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        *(sa.Column(name, wide, nullable=False) for name in ("reached", "erasures")),
    )
    op.execute("INSERT INTO index_mark VALUES (1, 0, 0)")
    if op.get_bind().dialect.name == "sqlite":
        op.execute("CREATE VIRTUAL TABLE call_words USING fts5(words, detail=none, columnsize=0, tokenize=ascii)")
    else:
        op.execute("CREATE TABLE call_words (rowid bigint PRIMARY KEY, words tsvector NOT NULL)")
        op.execute("CREATE INDEX ix_call_words ON call_words USING gin (words)")
