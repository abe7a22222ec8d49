# Exports: docs/reference/exports.md.

PADDLE_TESTS += tests/exports/test_export_model.py
PADDLE2_TESTS += tests/exports/test_predictor.py

.PHONY: fuzz
fuzz:: build
	.venv/bin/python -m tests.exports.fuzz 1000000
