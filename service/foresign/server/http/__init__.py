"""Serving over HTTP. Authentication cannot be turned off."""
