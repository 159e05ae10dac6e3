"""What Foresign's own tools look like, apart from their handlers, so that judging a call loads none of those."""
