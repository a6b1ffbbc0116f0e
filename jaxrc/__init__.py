"""Monte Carlo estimates of Rademacher complexity in JAX."""
