"""`python -m gnnpolicy`."""

from gnnpolicy.cli.main import main

raise SystemExit(main())
