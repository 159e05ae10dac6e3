"""Finding credentials and personal data in text, and masking them."""
