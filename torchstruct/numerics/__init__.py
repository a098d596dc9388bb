"""Small numerical tools that know nothing of losses, norms or designs."""
