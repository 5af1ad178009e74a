"""What a stream carries from run to run: its first values, and the caches that grow in place."""
