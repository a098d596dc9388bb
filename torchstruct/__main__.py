"""`python -m torchstruct` is the command line."""

import sys

from torchstruct.cli import main

if __name__ == "__main__":
    sys.exit(main())
