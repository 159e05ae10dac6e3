"""Cedar, embedded through cedarpy."""
