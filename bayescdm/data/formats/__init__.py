"""One reader per file format. Each returns uninterpreted cells."""
