import sys

from vrf_perception.cli import main

sys.exit(main())
