"""Bringing replicas and jobs into line with what was asked for."""
