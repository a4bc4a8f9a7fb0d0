"""Notifications and telemetry: followers of the event log, which run beside the engine."""
