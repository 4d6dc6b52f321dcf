"""Environments with an agent axis. All agents act at once, and share the reward."""
