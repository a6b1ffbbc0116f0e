"""Questions that take several estimates, or more than the mean of the suprema."""
