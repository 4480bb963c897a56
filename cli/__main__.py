"""`python -m fieldstation.cli`."""

import sys

from fieldstation.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
