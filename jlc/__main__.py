"""`python -m jlc` is the `jlc` command."""

import sys

from jlc.cli.app import main

if __name__ == "__main__":
    sys.exit(main())
