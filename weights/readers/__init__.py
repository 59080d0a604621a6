"""One reader for each file format that other frameworks save weights in."""
