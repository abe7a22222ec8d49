# PaddleFormers: docs/reference/paddleformers.md. Its environment has no PaddleNLP.

FULL_SUITES += test-formers
ENVIRONMENTS += .venv-formers/.ready

.PHONY: test-formers

test-formers: build .venv-formers/.ready
	.venv-formers/bin/python -m pytest $(wildcard tests/formers/check_*.py) $(ARGS)

.venv-formers/bin/pip:
	sh make/create_venv.sh $(PYTHON) .venv-formers

# It shares the project with .venv, since installing that again would compile the engine again.
.venv-formers/.ready: requirements/formers.txt .venv/.ready | .venv-formers/bin/pip
	$(@D)/bin/python $(INSTALL) -r $<
	echo "$(CURDIR)" > "$(call SITE,$(@D))/project.pth"
	ln -sf "$(call SITE,.venv)"/fast_generation-*.dist-info "$(call SITE,$(@D))"
	touch $@
