"""Maximum likelihood and MAP estimation by EM: starts, M-steps, the loop, the search and the bootstrap."""
