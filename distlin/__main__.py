"""`python -m distlin` is the `distlin` command."""

import sys

from distlin._cli import main

if __name__ == "__main__":
    sys.exit(main())
