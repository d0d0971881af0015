"""`python -m filterfm_jax.cli` is the `filterfm` command."""

import sys

from filterfm_jax.cli.main import main

sys.exit(main())
