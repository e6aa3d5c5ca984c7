"""Model families and samplers."""
