"""The page behind `rebair app`. Its modules need the extra `app`."""
