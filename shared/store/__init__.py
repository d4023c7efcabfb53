"""All that outlives a process: database rows, blobs and the queue."""
