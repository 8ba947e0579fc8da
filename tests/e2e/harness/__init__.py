"""Drives lab hosts and the windlass binaries for the end-to-end tests."""
