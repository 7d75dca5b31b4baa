"""The ground floor: plain records, blocks of rows, and the interface that a backend implements."""
