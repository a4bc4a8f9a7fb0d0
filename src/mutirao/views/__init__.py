"""What there is to say about the work, in forms that the terminal and the web both use."""
