"""Programs that each run one workload in one system, in a process of their own."""
