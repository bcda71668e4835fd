import sys

from vrf_perception.ros.main import main

sys.exit(main())
