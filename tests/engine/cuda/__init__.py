"""Checks of the CUDA back end. They need a GPU or its emulator, so `make` names each file."""
