"""Turning a credential into a principal."""
