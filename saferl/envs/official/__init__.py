"""safety-gymnasium 1.0.0 itself, in worker processes of a Python 3.10."""
