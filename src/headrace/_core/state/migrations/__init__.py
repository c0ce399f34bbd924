"""Reading the states of earlier releases. No other code knows of versions 1 and 2."""
