"""The web app and the HTTP API: a thin face over the use cases."""
