"""The `Learner` contract, and the built-in learners: IQL and CPQ."""
