"""Arguments, threads, warnings, progress and display: what every layer needs."""
