"""Judging a run: trials in a simulator, estimates from logs, and the check of its levels."""
