"""`python -m berus`."""

import sys

from berus.cli import main

sys.exit(main())
