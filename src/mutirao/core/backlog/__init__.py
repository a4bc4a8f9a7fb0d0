"""Reading a backlog as people keep it: a Markdown list, or a tracker's CSV or JSON export."""
