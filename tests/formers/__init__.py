"""Tests against PaddleFormers. Only `make test-formers` collects them, in its own environment."""
