"""COG (Singh et al., 2020): conservative Q-learning on a task's data and unlabelled logs."""
