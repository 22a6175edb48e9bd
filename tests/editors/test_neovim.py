import pytest

SCRIPT = """
  assert(vim.wait(120000, function() return #vim.diagnostic.get(0) > 0 end))
  local found = vim.diagnostic.get(0)[1]
  vim.api.nvim_win_set_cursor(0, { found.lnum + 1, found.col })
  local marked = vim.fn.expand("<cword>")
  vim.lsp.buf.code_action({ apply = true })
  assert(vim.wait(120000, function() return #vim.diagnostic.get(0) == 0 end))
  vim.lsp.buf.format({ timeout_ms = 120000 })
  return { found.code, marked, vim.fn.getline(1, "$"), vim.bo.commentstring }
"""


def test_neovim_marks_an_error_fixes_it_and_formats(neovim, tmp_path):
    pytest.importorskip("pygls")
    text = "model M over SO(2) { input größe: V output y: V = größe |> tanh }\n"
    (tmp_path / "m.emlp").write_text(text, encoding="utf-8")
    lines = [
        "model M over SO(2) {",
        "  input größe: V",
        "  output y: V = größe |> linear(gated(V)) |> gate(V)",
        "}",
    ]
    assert neovim("m.emlp", SCRIPT) == ["E0302", "tanh", lines, "# %s"]
