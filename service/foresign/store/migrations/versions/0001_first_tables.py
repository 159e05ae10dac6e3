"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

WIDE_INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "approval",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("binding", sa.String(), nullable=False),
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("owner", sa.String(), nullable=True),
        sa.Column("capability", sa.String(), nullable=False),
        sa.Column("arguments", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("requirements", sa.JSON(), nullable=False),
        sa.Column("votes", sa.JSON(), nullable=False),
        sa.Column("call", sa.String(), nullable=False),
        sa.Column("created", sa.String(), nullable=False),
        sa.Column("expires", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_approval_live", "approval", ["state", "principal", "binding"])
    op.create_table(
        "checklist",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("active_in", sa.String(), nullable=True),
        sa.Column("document", sa.String(), nullable=False),
        sa.Column("updated", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_checklist_active", "checklist", ["principal", "active_in"], unique=True)
    op.create_index("ix_checklist_updated", "checklist", ["updated"])
    op.create_table(
        "dispatch",
        sa.Column("plan", sa.String(), nullable=False),
        sa.Column("step", sa.String(), nullable=False),
        sa.Column("ruling", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("report", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("plan", "step"),
    )
    op.create_table(
        "head",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("size", WIDE_INTEGER, nullable=False),
        sa.Column("frontier", sa.LargeBinary(), nullable=False),
        sa.Column("note", sa.String(), nullable=False),
        sa.Column("revision", WIDE_INTEGER, nullable=False),
        sa.Column("probes", WIDE_INTEGER, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "mark",
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("tag", sa.String(), nullable=False),
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("expires", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("scope", "tag"),
    )
    op.create_table(
        "notice",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("webhook", sa.String(), nullable=False),
        sa.Column("event", sa.String(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due", sa.String(), nullable=False),
        sa.Column("expires", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "pause",
        sa.Column("target", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=True),
        sa.Column("operator", sa.String(), nullable=False),
        sa.Column("since", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("target"),
    )
    op.create_table(
        "pin",
        sa.Column("capability", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("definition", sa.String(), nullable=False),
        sa.Column("offered_digest", sa.String(), nullable=True),
        sa.Column("offered", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("capability"),
    )
    op.create_table(
        "plan",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("objective", sa.String(), nullable=False),
        sa.Column("steps", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("created", sa.String(), nullable=False),
        sa.Column("expires", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_plan_expires", "plan", ["expires"])
    op.create_index("ix_plan_retry", "plan", ["scope", "digest"])
    op.create_table(
        "process",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("open_from", WIDE_INTEGER, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "record",
        sa.Column("position", WIDE_INTEGER, autoincrement=False, nullable=False),
        sa.Column("type", sa.String(), nullable=False),
        sa.Column("time", sa.String(), nullable=False),
        sa.Column("call", sa.String(), nullable=True),
        sa.Column("principal", sa.String(), nullable=True),
        sa.Column("capability", sa.String(), nullable=True),
        sa.Column("decision", sa.String(), nullable=True),
        sa.Column("rules", sa.String(), nullable=True),
        sa.Column("approval", sa.String(), nullable=True),
        sa.Column("leaf", sa.LargeBinary(), nullable=False),
        sa.Column("body", sa.String(), nullable=False),
        sa.Column("details", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("position"),
    )
    op.create_index("ix_record_approval", "record", ["approval"], sqlite_where=sa.text("approval IS NOT NULL"))
    op.create_index("ix_record_call", "record", ["call"])
    op.create_index("ix_record_principal", "record", ["principal", "position"])
    op.create_table(
        "sighting",
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("origin", sa.String(), nullable=False),
        sa.Column("seen", sa.String(), nullable=False),
        sa.Column("expires", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("scope", "digest"),
    )
    op.create_index("ix_sighting_expires", "sighting", ["expires"])
    op.create_table(
        "tally",
        sa.Column("principal", sa.String(), nullable=False),
        sa.Column("counter", sa.String(), nullable=False),
        sa.Column("time", sa.String(), nullable=False),
        sa.Column("before", sa.String(), nullable=False),
        sa.Column("after", sa.String(), nullable=False),
        sa.Column("expires", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("principal", "counter", "time"),
    )
    op.create_index("ix_tally_expires", "tally", ["expires"])
    op.create_table(
        "token",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("groups", sa.JSON(), nullable=False),
        sa.Column("is_person", sa.Boolean(), nullable=False),
        sa.Column("owner", sa.String(), nullable=True),
        sa.Column("created", sa.String(), nullable=False),
        sa.Column("expires", sa.String(), nullable=True),
        sa.Column("revoked", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_index("ix_token_name", "token", ["name"])
    op.create_table(
        "visit",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("person", sa.String(), nullable=False),
        sa.Column("groups", sa.JSON(), nullable=False),
        sa.Column("credential", sa.String(), nullable=True),
        sa.Column("expires", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
