"""Speed: the pieces of work, how they are timed, and the suite of `costa bench`."""
