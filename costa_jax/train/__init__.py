"""Offline training: one file per loss and its update, joined into one compiled step."""
