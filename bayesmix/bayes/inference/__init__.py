"""NUTS and ADVI."""
