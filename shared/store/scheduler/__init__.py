"""Who works on what: tasks, their leases, and the Celery queues."""
