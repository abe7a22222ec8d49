from tests.generator.conftest import gpt, t5  # noqa: F401
