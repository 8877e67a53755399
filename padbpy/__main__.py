import sys

from padbpy.cli.main import main

sys.exit(main())
