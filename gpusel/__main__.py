import sys

from gpusel._cli.main import main

sys.exit(main())
