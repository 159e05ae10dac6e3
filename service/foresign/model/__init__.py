"""The frozen values that every other part passes around. Their names are part of the released surface."""
