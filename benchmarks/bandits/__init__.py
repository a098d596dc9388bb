"""Rounds per second of a contextual bandit, beside mabwiser's."""
