"""Model programs to read and copy."""
