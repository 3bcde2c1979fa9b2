"""What each feature, interface and command costs, on small and large inputs."""
