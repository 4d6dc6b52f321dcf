"""A constraint as a union of simple conditions, and inferring one from steps' costs."""
