"""Continual learning: tasks in sequence, with forgetting and transfer measured."""
