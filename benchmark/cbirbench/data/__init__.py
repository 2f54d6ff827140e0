"""From a dataset's listing to cached pixels, splits and the leak audit."""
