"""PaddleNLP's FastGeneration interface on the engine."""

# This module knows how to import Paddle safely, so it goes first.
import fast_generation.wrappers.paddle_op  # noqa: F401
