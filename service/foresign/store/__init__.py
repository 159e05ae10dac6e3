"""The database: the signed log, and the state that changes in the same transactions as it does."""
