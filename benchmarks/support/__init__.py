"""What the benchmark scripts measure with: generated data, stand-ins and clocks."""
