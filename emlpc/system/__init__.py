"""What emlpc asks of the operating system: files, caches and optional packages."""
