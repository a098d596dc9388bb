"""What is estimated from a fit: the single-index link."""
