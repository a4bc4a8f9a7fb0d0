"""Git on the host: the mirror, task trees, and the repository that the user gave."""
