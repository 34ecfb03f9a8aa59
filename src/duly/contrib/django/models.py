"""Empty: Django sends `post_migrate` only to apps with this module. duly migrates its own tables."""
