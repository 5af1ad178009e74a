"""What several benchmarks use. None of it imports an engine before it runs one, since start-up is timed too."""
