"""Safety-Gymnasium's velocity tasks: run fast, but pay for every step above a speed limit."""
