"""From a class, its data and a key to an estimate."""
