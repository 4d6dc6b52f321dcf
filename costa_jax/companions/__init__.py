"""Four methods that share the core: COG, subword skills, continual learning and DICG."""
