"""What the groups share: robots, peers, timing and tables."""
