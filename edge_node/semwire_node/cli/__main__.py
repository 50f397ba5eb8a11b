import sys

from semwire_node.cli import main

sys.exit(main())
