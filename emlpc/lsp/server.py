"""The protocol's messages, and when to check what."""

import asyncio
import os
import sys
from importlib.metadata import version
from typing import BinaryIO

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from emlpc.diagnostics import Diagnostic
from emlpc.lsp.checker import Checker
from emlpc.lsp.completion import completions
from emlpc.lsp.document import Document, Settings
from emlpc.lsp.fixes import quick_fixes

QUIET_SECONDS = 0.15  # after the last keystroke, before a check starts
PATIENCE_SECONDS = 1.0  # for the warnings, before the errors go out alone


class Server(LanguageServer):
    def __init__(self, settings: Settings) -> None:
        super().__init__("emlpc", version("emlpc"), types.TextDocumentSyncKind.Full)
        self.settings = settings
        self.checker = Checker()
        self.documents: dict[str, Document] = {}
        self._reviews: dict[str, asyncio.Task[None]] = {}
        self._solves: dict[str, asyncio.Task[list[Diagnostic] | None]] = {}

    def refresh(self, uri: str) -> None:
        """Forget what was known of a file, and check it once its author pauses."""
        held = self.workspace.get_text_document(uri)
        document = Document(uri, held.path, held.source, self.workspace.position_codec, self.settings)
        self.documents[uri] = document
        if uri in self._reviews:
            self._reviews[uri].cancel()
        self._reviews[uri] = asyncio.create_task(self._review(document, held.version))

    def refresh_all(self) -> None:
        """Imports are read from disk, so after a change there any open file may mean something else."""
        for uri in list(self.documents):
            self.refresh(uri)

    def close(self, uri: str) -> None:
        self.documents.pop(uri, None)
        for tasks in (self._reviews, self._solves):
            if uri in tasks:
                tasks.pop(uri).cancel()
        self._publish(uri, [], None)

    async def _review(self, document: Document, number: int | None) -> None:
        """A solve for older text runs until here, so that a quick one does not cost its process."""
        await asyncio.sleep(QUIET_SECONDS)
        uri, found = document.uri, None
        if uri in self._solves:
            self._solves.pop(uri).cancel()
        if document.has_sound_model:
            request = self.checker.check(
                document.source, defines=document.defines, include=self.settings.include
            )
            solve = self._solves[uri] = asyncio.create_task(request)
            if not (await asyncio.wait([solve], timeout=PATIENCE_SECONDS))[0]:
                self._publish(uri, document.converted(document.errors), number)
            if (found := await asyncio.shield(solve)) is None:
                text = f"The check for warnings stopped. Run `emlpc check {document.source.name}` to see why."
                self.window_log_message(types.LogMessageParams(types.MessageType.Warning, text))
        self._publish(uri, document.converted(document.errors if found is None else found), number)

    def _publish(self, uri: str, diagnostics: list[types.Diagnostic], number: int | None) -> None:
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, number))


def serve(settings: Settings) -> None:
    """Serve on standard input and output, until the editor leaves."""
    server = Server(settings)
    _follow_edits(server)
    _answer_requests(server)
    try:
        with open(os.dup(sys.stdout.fileno()), "wb") as channel:  # pygls closes what it is given
            server.start_io(_private_stdin(), channel)
    finally:
        server.checker.stop()


def _private_stdin() -> BinaryIO:
    """The editor's pipe, under a descriptor that no child inherits. Standard input becomes the null device.

    A new Python inspects its standard input as it starts. On Windows that waits for any read of the same
    pipe to end, and one of our threads is always reading, so the checker's process would never start.
    """
    pipe = os.dup(sys.stdin.fileno())
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), sys.stdin.fileno())
    return open(pipe, "rb", closefd=False)  # it lasts as long as the process


def _follow_edits(server: Server) -> None:
    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: types.DidOpenTextDocumentParams) -> None:
        server.refresh(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def changed(params: types.DidChangeTextDocumentParams) -> None:
        server.refresh(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        server.close(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: types.DidSaveTextDocumentParams) -> None:
        server.refresh_all()

    @server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def changed_on_disk(params: types.DidChangeWatchedFilesParams) -> None:
        server.refresh_all()


def _answer_requests(server: Server) -> None:
    documents = server.documents

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    def hover(params: types.HoverParams) -> types.Hover | None:
        document = documents.get(params.text_document.uri)
        return document.hover(params.position) if document else None

    @server.feature(types.TEXT_DOCUMENT_DEFINITION)
    def definition(params: types.DefinitionParams) -> types.Location | None:
        document = documents.get(params.text_document.uri)
        return document.definition(params.position) if document else None

    @server.feature(types.TEXT_DOCUMENT_COMPLETION)
    def completion(params: types.CompletionParams) -> list[types.CompletionItem] | None:
        document = documents.get(params.text_document.uri)
        return completions(document, params.position) if document else None

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
    def actions(params: types.CodeActionParams) -> list[types.CodeAction] | None:
        document = documents.get(params.text_document.uri)
        return quick_fixes(document, params.range) if document else None

    @server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
    def symbols(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol] | None:
        document = documents.get(params.text_document.uri)
        return document.symbols() if document else None

    @server.feature(types.TEXT_DOCUMENT_FORMATTING)
    def formatting(params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
        document = documents.get(params.text_document.uri)
        return document.formatting() if document else None
