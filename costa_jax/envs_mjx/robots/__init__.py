"""The built-in robots, and their families of tasks."""
