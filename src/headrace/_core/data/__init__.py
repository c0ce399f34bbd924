"""Elements and blocks of them, with the errors and argument checks that everything shares."""
