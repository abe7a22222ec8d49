"""What `Generator` is made of: prompts go in, the engine runs them, and text comes out."""
