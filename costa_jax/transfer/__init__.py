"""Transfer: a trained run goes on learning online, on one task, with a safe learner."""
