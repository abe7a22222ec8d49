# OpenVINO GenAI is only a peer in the benchmark, so it is not one of the ENVIRONMENTS.

.PHONY: openvino

openvino: .venv-openvino/.ready

.venv-openvino/bin/pip:
	sh make/create_venv.sh $(PYTHON) .venv-openvino

# Without its telemetry package, and with CI=true, OpenVINO sends no usage reports. Text models do
# not need torchvision, and a build of it that does not match torch's stops the converter.
.venv-openvino/.ready: requirements/openvino.txt | .venv-openvino/bin/pip
	CI=true $(@D)/bin/python $(INSTALL) -r $<
	$(@D)/bin/python -m pip uninstall --quiet --yes openvino-telemetry torchvision
	touch $@
