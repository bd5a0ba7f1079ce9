"""The fault campaign: `scenario` draws a run, `trial` simulates it, and `properties` judges it."""
