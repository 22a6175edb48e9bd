"""`python -m emlpc` is the `emlpc` command."""

import sys

from emlpc.cli.main import main

sys.exit(main())
