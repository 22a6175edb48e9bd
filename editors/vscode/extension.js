// Runs `emlpc lsp` for .emlp files, and starts it again when its settings change.

const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

async function start(watcher) {
  const settings = workspace.getConfiguration("emlp");
  const server = { command: settings.get("command"), args: ["lsp", ...settings.get("flags")] };
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "emlp" }));
  client = new LanguageClient("emlp", "emlpc", server, { documentSelector, synchronize: { fileEvents: watcher } });
  await client.start();
}

async function deactivate() {
  if (client?.isRunning()) await client.stop();
}

async function activate(context) {
  const watcher = workspace.createFileSystemWatcher("**/*.emlp");
  const listener = workspace.onDidChangeConfiguration(async (change) => {
    if (!change.affectsConfiguration("emlp")) return;
    await deactivate();
    await start(watcher);
  });
  context.subscriptions.push(watcher, listener);
  await start(watcher);
}

module.exports = { activate, deactivate };
