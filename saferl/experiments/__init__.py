"""Work that spans many runs or engines."""
