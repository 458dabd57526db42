"""The only place that knows the device."""
