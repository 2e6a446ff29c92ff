"""The services of the server host. Each starts with a configuration drawn from the seed of the run."""
