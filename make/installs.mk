# Installations as users make them. They take too long for CI, which has tests/test_packaging.py.

ROOT_TARGETS = demo test

.PHONY: test-installs test-wheels test-fresh-root

test-installs: test-wheels test-fresh-root

test-wheels: build
	.venv/bin/python -m pytest -m installs tests/installs $(ARGS)

test-fresh-root:
	bash make/fresh_root.sh $(ROOT_TARGETS)
