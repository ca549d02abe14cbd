"""Speed of the split over TLS, beside the unsplit model."""
