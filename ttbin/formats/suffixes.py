"""How the files that ttbin opens are usually named. What one is, its content tells."""

RUNNABLE = (".ttnn", ".ttlm")
BINARY = (*RUNNABLE, ".ttm", ".ttsys")
TEXT = (".mlir", ".json")
ALL = (*BINARY, *TEXT)
