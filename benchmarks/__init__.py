"""Time torchstruct against its peers at equal accuracy: `python -m benchmarks.run`."""
