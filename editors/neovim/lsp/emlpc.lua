-- Read by `vim.lsp.enable("emlpc")`.
return {
  cmd = { "emlpc", "lsp" },
  filetypes = { "emlp" },
  root_markers = { ".git" },
}
