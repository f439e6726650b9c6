"""Pure mathematics: no state, no files, no environments."""
