"""Online learners, which the collectors and the companions share."""
