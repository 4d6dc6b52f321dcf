"""DICG (Li et al., 2021): teams of agents that learn whom to coordinate with."""
