"""Requests for people to approve one exact call, once."""
