"""Subwords as skills: logged actions become skills that explore."""
