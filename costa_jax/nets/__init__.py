"""Flax modules. Losses and updates live with their learners."""
