"""The role of each kind of run."""

# Played by a model
CREATIVE = "creative"
PRODUCT_OWNER = "product-owner"
ARCHITECT = "architect"
INFRA = "infra-lead"
DEV_LEAD = "dev-lead"
LEADS = (CREATIVE, PRODUCT_OWNER, ARCHITECT, INFRA, DEV_LEAD)
WORKFLOWS = "infra-workflows"
DEVELOPER = "developer"
QA = "qa-automation"
SPECIALIST = "qa-performance-security"
REVIEWERS = (QA, SPECIALIST)

# Played by code
SETUP = "setup"
GATES = "qa-lead"
COURIER = "courier"  # stands in for the developer on a lead's branch, and passes the corrections on
MERGE = "merge"
PREVIEW = "preview"

AUTHORS = (DEVELOPER, COURIER)
QUEUE_LANE = "merge queue"
