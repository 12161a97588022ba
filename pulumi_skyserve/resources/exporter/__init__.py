"""The resource behind `MetricsExporter`."""
