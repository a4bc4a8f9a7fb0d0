"""The use cases and their role checks, written once for every face."""
