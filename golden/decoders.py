"""Write golden vectors for each weight type: random blocks, and what an independent decoder makes of them.

Usage: decoders.py LIBGGML_BASE [OUTPUT_FOLDER]

The decoder is the `gguf` package's, or for a type that it lacks, the one in the given ggml library.
"""

import ctypes
import hashlib
import importlib.metadata
import json
import sys
from pathlib import Path

import gguf
import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]

FROM_GGUF = (
    "f32 f16 bf16 q4_0 q4_1 q5_0 q5_1 q8_0 q2_K q3_K q4_K q5_K q6_K iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s "
    "iq4_nl iq4_xs tq1_0 tq2_0 mxfp4 nvfp4"
)
# Elements and bytes in a block.
FROM_GGML = {"q1_0": (128, 18), "q2_0": (64, 18)}
# Values that are spelled out, to show where a decoder differs; and values covered by the checksum, enough to
# reach every codebook entry and every exponent of a scale.
LISTED, SUMMED = 512, 1 << 18


class Decoder:
    """An independent decoder of one type."""

    def __init__(self, name: str, library: ctypes.CDLL) -> None:
        self.name, self.library = name, library
        if name in FROM_GGML:
            library.ggml_version.restype = ctypes.c_char_p
            self.origin = f"ggml {library.ggml_version().decode()}, dequantize_row_{name}"
            self.block_len, self.block_bytes = FROM_GGML[name]
        else:
            self.origin = f"gguf {importlib.metadata.version('gguf')}, gguf.quants.dequantize"
            self.block_len, self.block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]

    def decode(self, data: bytes) -> Floats:
        """Return the values of whole blocks."""
        if self.name in FROM_GGML:
            values = np.empty(len(data) // self.block_bytes * self.block_len, np.float32)
            function = self.library[f"dequantize_row_{self.name}"]
            function(data, ctypes.c_void_p(values.ctypes.data), ctypes.c_int64(values.size))
            return values
        with np.errstate(all="ignore"):
            kind = gguf.GGMLQuantizationType[self.name.upper()]
            return np.asarray(gguf.quants.dequantize(np.frombuffer(data, np.uint8), kind), np.float32).ravel()


def random_bytes(name: str, count: int) -> bytes:
    """Return SHA-256 of `name:0`, `name:1` and so on, which the test makes again."""
    return b"".join(hashlib.sha256(f"{name}:{index}".encode()).digest() for index in range(count // 32 + 1))[:count]


def vector(decoder: Decoder) -> dict[str, str | int]:
    """Return the golden vector of one type. Random scales include infinities and NaN; all NaNs count as one."""
    data = random_bytes(decoder.name, SUMMED // decoder.block_len * decoder.block_bytes)
    values = decoder.decode(data)
    bits = np.where(np.isnan(values), np.uint32(0x7FC00000), values.view(np.uint32)).astype("<u4")
    return {
        "origin": decoder.origin,
        "elements": SUMMED,
        "sha256": hashlib.sha256(bits.tobytes()).hexdigest(),
        "first": " ".join(f"{word:08x}" for word in bits[:LISTED]),
    }


def main(arguments: list[str]) -> None:
    """Write one file for each type."""
    if not 1 <= len(arguments) <= 2:
        sys.exit(__doc__)
    library = ctypes.CDLL(arguments[0])
    folder = Path(arguments[1]) if len(arguments) == 2 else Path(__file__).parent / "decoders"
    for name in [*FROM_GGUF.split(), *FROM_GGML]:
        text = json.dumps(vector(Decoder(name, library)), indent=1)
        (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
