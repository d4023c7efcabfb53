"""The Celery worker and the work that it claims."""
