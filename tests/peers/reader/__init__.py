"""The parts of read_ledger.py, written from docs/format.md alone."""
