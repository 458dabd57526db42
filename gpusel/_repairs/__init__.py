"""Repairs that need both table and target: copied rows, text with many levels, and outliers."""
