"""Species from embeddings."""
