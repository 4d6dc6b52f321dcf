"""On-policy safe learners, and the loop that turns their experience into datasets."""
