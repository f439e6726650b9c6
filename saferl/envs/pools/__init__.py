"""Where the copies of a user's environment live: in this process, in workers, or in a vector environment."""
