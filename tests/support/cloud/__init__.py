"""A stand-in for AWS: see README.md. Nothing is imported here, because moto is slow to load."""
