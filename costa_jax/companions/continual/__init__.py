"""Continual learning (Wołczyk et al., 2021): tasks in sequence, with forgetting and transfer."""
