"""How code is compiled and cached."""
