"""The worker's process: claiming tasks, holding their leases, and recording progress."""
