"""Reading the text files that users bring."""

import math
from pathlib import Path

from charset_normalizer import from_bytes
from charset_normalizer.utils import any_specified_encoding

UNICODE = ["utf_8", "utf_16", "utf_32"]


def read_text(path: Path) -> str:
    """The text of a file that is in Unicode, or that declares its encoding as XML does.

    Any other file is a `ValueError`. A few names are too little text to tell one code page from
    another, and a wrong guess would garble them.
    """
    data = path.read_bytes()
    allowed = [*UNICODE, any_specified_encoding(data) or "utf_8"]
    # The threshold would reject text for looking odd, as a list of symbols does.
    match = from_bytes(data, cp_isolation=allowed, threshold=math.inf).best()
    if match is None or "\0" in str(match):
        raise ValueError("its text encoding is unknown, or it is not text. Save it as UTF-8")
    return str(match)
