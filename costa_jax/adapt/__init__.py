"""Online adaptation and evaluation of a trained run."""
