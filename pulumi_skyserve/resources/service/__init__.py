"""`Service` and `Pool`. A pool is a service that runs jobs and has no endpoint."""
