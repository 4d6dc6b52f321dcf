"""Subwords as skills (Yunis et al., 2024): logged actions become skills that explore."""
