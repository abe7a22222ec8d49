"""Reads the input files of the commands, and writes and resumes their output."""
