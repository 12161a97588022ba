"""Starting, watching and measuring the processes of replicas and jobs."""
