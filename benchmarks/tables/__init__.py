"""The manual's tables, from the records. Nothing is measured here."""
