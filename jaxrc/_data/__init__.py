"""The caller's data: taken in, checked, rescaled and fed to the signs."""
