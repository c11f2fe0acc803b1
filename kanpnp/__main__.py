"""python -m kanpnp"""

import sys

from kanpnp.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
