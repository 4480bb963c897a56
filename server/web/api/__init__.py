"""One module for each page's part of the API. Each has a `router`, which the app finds by itself."""
