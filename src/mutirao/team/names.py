"""The role of each kind of run."""

# Played by a model
DEVELOPER = "developer"
QA = "qa-automation"
SPECIALIST = "qa-performance-security"
REVIEWERS = (QA, SPECIALIST)

# Played by code
SETUP = "setup"
GATES = "qa-lead"
MERGE = "merge"

QUEUE_LANE = "merge queue"
