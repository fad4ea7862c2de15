"""All that is said of the fits of one table, as text, tables and plain values."""
