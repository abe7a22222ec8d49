# Paddle Serving and Ray.

FULL_SUITES += test-pipelines
ENVIRONMENTS += .venv-serving/.ready

.PHONY: test-pipelines

# Paddle Serving binds all interfaces and Ray probes other hosts, so neither gets a network.
test-pipelines: build .venv-serving/.ready .venv-paddle2/.ready
	sh make/isolated.sh .venv-serving/bin/python -m pytest tests/serving/pipelines/isolated $(ARGS)

.venv-serving/.ready: fast_generation/serving/install_paddle_serving.py .venv/.ready
	$(OVERLAY)
	$(@D)/bin/python -m fast_generation.serving.install_paddle_serving $(INSTALL_FLAGS)
	touch $@
