SERVER_SOAK_SECONDS ?= 600

.PHONY: soak soak-server

soak:: soak-server

soak-server: build
	.venv/bin/python -m benchmarks.server_soak --seconds $(SERVER_SOAK_SECONDS)
