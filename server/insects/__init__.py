"""Abundance, biomass and diversity, from what insect traps sent."""
