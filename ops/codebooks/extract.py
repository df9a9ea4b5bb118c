"""Write the IQ codebooks as text, one entry a line, from the tables in a llama.cpp source tree.

Usage: extract.py GGML_COMMON_H [OUTPUT_FOLDER]
"""

import re
import struct
import sys
from pathlib import Path

# File name: the table that holds it, and the weights in one entry.
TABLES: dict[str, tuple[str, int]] = {
    "iq1": ("iq1s_grid", 8),
    "iq2_xxs": ("iq2xxs_grid", 8),
    "iq2_xs": ("iq2xs_grid", 8),
    "iq2_s": ("iq2s_grid", 8),
    "iq3_xxs": ("iq3xxs_grid", 4),
    "iq3_s": ("iq3s_grid", 4),
    "iq4": ("kvalues_iq4nl", 1),
}


def entries(header: str, table: str, width: int) -> list[tuple[int, ...]]:
    """Return a table's entries. Each is stored as one little-endian integer with a signed byte for each weight."""
    found = re.search(rf"GGML_TABLE_BEGIN\(\w+, {table}, \w+\)(.*?)GGML_TABLE_END", header, re.DOTALL)
    if found is None:
        sys.exit(f"the header has no table {table}")
    numbers = [int(text, 0) % 256**width for text in re.findall(r"-?\w+", found.group(1))]
    return [struct.unpack(f"{width}b", number.to_bytes(width, "little")) for number in numbers]


def main(arguments: list[str]) -> None:
    """Extract every table."""
    if not 1 <= len(arguments) <= 2:
        sys.exit(__doc__)
    header = Path(arguments[0]).read_text(encoding="utf-8")
    folder = Path(arguments[1]) if len(arguments) == 2 else Path(__file__).parent
    for name, (table, width) in TABLES.items():
        lines = (" ".join(map(str, entry)) + "\n" for entry in entries(header, table, width))
        (folder / f"{name}.txt").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
