"""The boundary: where commands run, and the proxy that is their only way out."""
