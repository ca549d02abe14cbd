"""The papers' experiments, built from the product's own schemes and attacks."""
