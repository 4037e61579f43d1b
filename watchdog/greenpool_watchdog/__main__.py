import sys

from greenpool_watchdog.main import main

sys.exit(main())
