"""Packs, the document that they judge, and the two engines."""
