"""PaddleNLP's FastGeneration interface on the engine."""

import fast_generation.paddle_op  # noqa: F401  It knows how to import Paddle, so it goes first.
