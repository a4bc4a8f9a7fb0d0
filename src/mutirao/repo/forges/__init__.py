"""GitHub, GitLab and Gitea, behind one contract."""
