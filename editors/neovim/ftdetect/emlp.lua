vim.filetype.add({ extension = { emlp = "emlp" } })
