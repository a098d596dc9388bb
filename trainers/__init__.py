"""Scripts that run a config, through the public interface only."""
