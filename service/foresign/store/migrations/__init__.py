"""Alembic's scripts. A version's file name starts with its revision."""
