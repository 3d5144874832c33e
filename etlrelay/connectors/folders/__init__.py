"""`FolderSink`: a folder of files, with a folder for each partition."""
