"""One run: its trainer, delivery and verdict, and its folder. Importing this package loads no torch."""
