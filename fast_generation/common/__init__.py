"""Small tools that every other package uses: checks of values and files, limits, notices."""
