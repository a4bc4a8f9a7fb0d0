"""The database: current state in tables, history in the event log, and both in one transaction."""
