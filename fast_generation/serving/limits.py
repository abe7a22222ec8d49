"""What the HTTP server takes on. The command line reads this without importing the server."""

MAX_QUEUE = 256
"""Requests that run or wait: as many as the engine's batch has rows."""
MAX_BODY_BYTES = 4 << 20
MAX_PROMPTS = 1024
MAX_SEQUENCES_PER_PROMPT = 128
MAX_SEQUENCES_PER_REQUEST = 4096
MAX_OPTION_ENTRIES = 1 << 16
"""Of a list such as `bad_words_ids`, with its inner lists. They cost everyone's steps time."""
MAX_LOGPROBS = 20
MAX_LOGPROBS_PER_REQUEST = 1_000_000
"""Over all tokens of a request with several choices. Each takes about 60 bytes of the answer."""
PATIENCE_SECONDS = 60
"""For a client to send its body, or to make room for more of its answer."""
