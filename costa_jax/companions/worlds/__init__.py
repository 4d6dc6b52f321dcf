"""Environments of any origin behind one batched interface, for the companions."""
