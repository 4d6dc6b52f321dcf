"""The `Rule` contract, and the rules that adapt a trained policy to a hidden task."""
