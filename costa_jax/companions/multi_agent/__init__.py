"""DICG: teams of agents that learn whom to coordinate with."""
