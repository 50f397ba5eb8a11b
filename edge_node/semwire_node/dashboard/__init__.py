"""A page that follows a worker, through a server that is an ordinary client of it."""
