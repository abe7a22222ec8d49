"""`python -m fast_generation` is the `fast-generation` command."""

from fast_generation.cli import main

raise SystemExit(main())
