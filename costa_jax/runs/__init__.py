"""Folders, checkpoints, resuming, hosts and dashboards: one protocol for every kind of run."""
