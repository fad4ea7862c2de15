"""Reading tables, writing results, and saving and loading fits."""
