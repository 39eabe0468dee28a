"""`python -m jrbd`."""

import sys

from jrbd._cli import main

if __name__ == "__main__":
    sys.exit(main())
