"""The stages that the planner of the `infer` rule reads. They train in turn, after the policy."""
