"""Packs, the facts that they read, and the two engines. Start reading at decide.py."""
