"""`python -m jointsurv` is the `jointsurv` command."""

import sys

from jointsurv.cli import main

if __name__ == "__main__":
    sys.exit(main())
