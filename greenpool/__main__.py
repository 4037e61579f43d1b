"""`python -m greenpool`."""

import sys

from greenpool.cli.main import main

sys.exit(main())
