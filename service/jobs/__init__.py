"""Detection with no server: folders, videos and streams, with output that survives a kill."""
