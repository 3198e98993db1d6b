import sys

from jaxaudit.cli import main

sys.exit(main())
