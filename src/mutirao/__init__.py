"""Mutirão: a self-hosted team of AI agents."""
