"""The workflow: roles, claims, gates and merges. Models produce artifacts; this code decides."""
