"""Say who may sign in to the web app."""
