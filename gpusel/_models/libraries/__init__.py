"""One reader for each library other than XGBoost, from its trees to the kernels' form."""
