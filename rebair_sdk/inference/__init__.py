"""`wrap`, the restorer that it returns, its results, and saved add-ons."""
