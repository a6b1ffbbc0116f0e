"""Function classes. A class describes functions and holds no sample."""
