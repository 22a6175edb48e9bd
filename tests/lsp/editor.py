"""An editor for the tests: pygls's client, talking to `emlpc lsp` over its standard input and output."""

import asyncio
import sys
from collections import defaultdict

from lsprotocol import types
from pygls.lsp.client import LanguageClient

PATIENCE = 120  # seconds; only a fault waits this long


def position(text, part):
    """Where `part` begins, or where its `‸` stands, in UTF-16 units."""
    before = text[: text.index(part.replace("‸", "")) + max(0, part.find("‸"))]
    return types.Position(before.count("\n"), len(before.rpartition("\n")[2].encode("utf-16-le")) // 2)


def offset(text, place):
    lines = text.split("\n")
    start = lines[place.line].encode("utf-16-le")[: 2 * place.character].decode("utf-16-le")
    return sum(len(line) + 1 for line in lines[: place.line]) + len(start)


def covered(text, span):
    return text[offset(text, span.start) : offset(text, span.end)]


def edited(text, edit):
    return text[: offset(text, edit.range.start)] + edit.new_text + text[offset(text, edit.range.end) :]


class Editor:
    def __init__(self, *flags):
        self.runner = asyncio.Runner()
        self.texts, self.versions = {}, defaultdict(int)
        self.published = defaultdict(asyncio.Queue)
        self.complaints = []
        self.capabilities = self.wait(self._start(flags)).capabilities

    def wait(self, awaitable):
        return self.runner.run(asyncio.wait_for(awaitable, PATIENCE))

    async def _start(self, flags):
        client = self.client = LanguageClient("tests", "1")

        @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self.published[params.uri].put_nowait(params)

        @client.feature(types.WINDOW_SHOW_MESSAGE)
        @client.feature(types.WINDOW_LOG_MESSAGE)
        def complained(params):
            self.complaints.append(params.message)

        await client.start_io(sys.executable, "-W", "error", "-m", "emlpc", "lsp", *flags)
        result = await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
        client.initialized(types.InitializedParams())
        return result

    def quit(self):
        """The server's exit status, and all that it has complained of."""

        async def leave():
            await self.client.shutdown_async(None)
            self.client.exit(None)
            process = self.client._server
            printed = await process.stderr.read()  # it ends when the server's own child has gone too
            await self.client.stop()
            return process.returncode, "".join([*self.complaints, printed.decode()])

        with self.runner:
            return self.wait(leave())

    def write(self, uri, text):
        """Open a file with this text, or type it over what is open."""
        self.versions[uri] += 1
        if uri in self.texts:
            name = types.VersionedTextDocumentIdentifier(version=self.versions[uri], uri=uri)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(name, [change]))
        else:
            item = types.TextDocumentItem(uri, "emlp", self.versions[uri], text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.texts[uri] = text
        return uri

    def save(self, uri):
        self.client.text_document_did_save(types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def close(self, uri):
        del self.texts[uri]
        self.client.text_document_did_close(
            types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
        )

    def diagnostics(self, uri, *codes):
        """Those of the latest text, once they have these codes: errors may come ahead of warnings."""
        version, seen = self.versions[uri] if uri in self.texts else None, []

        async def latest():
            while True:
                params = await self.published[uri].get()
                seen.append((params.version, tuple(found.code for found in params.diagnostics)))
                if seen[-1] == (version, codes):
                    return params.diagnostics

        try:
            return self.wait(latest())
        except TimeoutError:
            raise AssertionError(f"expected {codes} for version {version}, but got {seen}") from None

    def ask(self, method, params, uri, *rest, **keywords):
        async def request():
            name = types.TextDocumentIdentifier(uri)
            return await self.client.protocol.send_request_async(method, params(name, *rest, **keywords))

        return self.wait(request())

    def at(self, method, params, uri, part):
        return self.ask(method, params, uri, position=position(self.texts[uri], part))

    def hover(self, uri, part):
        return self.at(types.TEXT_DOCUMENT_HOVER, types.HoverParams, uri, part)

    def definition(self, uri, part):
        return self.at(types.TEXT_DOCUMENT_DEFINITION, types.DefinitionParams, uri, part)

    def completion(self, uri, part):
        items = self.at(types.TEXT_DOCUMENT_COMPLETION, types.CompletionParams, uri, part)
        return {item.label: item for item in items}

    def formatting(self, uri):
        options = types.FormattingOptions(tab_size=8, insert_spaces=False)
        return self.ask(types.TEXT_DOCUMENT_FORMATTING, types.DocumentFormattingParams, uri, options)
