"""Working out the jobs behind a table or a sweep, and running those that are not done."""
