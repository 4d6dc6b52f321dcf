import sys

from costa_jax.cli import main

sys.exit(main())
