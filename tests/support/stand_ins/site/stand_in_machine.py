"""What the stand-ins share: the settings of the machine they play, and a record of what was asked of it.

Both travel through files, because the engine builder is another process.
"""

import json
import os
import threading
from collections import Counter
from pathlib import Path

FOLDER = Path(os.environ["STAND_IN_FOLDER"])

calls = Counter()  # in this process
lock = threading.RLock()


def setting(name):
    return json.loads((FOLDER / "settings.json").read_text()).get(name)


def note(kind, value):
    with (FOLDER / (kind + ".jsonl")).open("a") as notes:
        notes.write(json.dumps(value) + "\n")


def forbid(wrong, message):
    """For misuse that the real thing punishes with a crash, a leak or rubbish. Noted, so none can hide it."""
    if wrong:
        note("misuse", message)
        raise AssertionError(message)
