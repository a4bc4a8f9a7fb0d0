"""The one path for effects: propose, decide, wait, execute."""
