"""Built-in tasks and whatever a user brings, behind one batched interface."""
