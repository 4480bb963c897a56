"""Finding, measuring and following insects on cards, trays and sheets."""
