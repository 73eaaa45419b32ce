"""Claims jobs from the store and runs them, in the API's process or under Celery."""
