"""COG: conservative Q-learning on a task's data, pooled with unlabelled logs."""
