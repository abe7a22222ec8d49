from tests.engine.precision.conftest import isa  # noqa: F401
