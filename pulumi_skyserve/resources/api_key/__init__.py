"""The resource behind `ApiKey`."""
