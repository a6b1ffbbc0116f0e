"""`python -m jaxrc`."""

import sys

from jaxrc.cli import main

sys.exit(main())
