"""From a program's text to the checker's syntax tree. The only importer of clang."""
