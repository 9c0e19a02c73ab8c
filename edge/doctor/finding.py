"""One line of the doctor's report."""

from typing import NamedTuple, Optional

OK = "ok"
NOTE = "note"  # detection works, but something is absent or slower than it could be
FAIL = "FAIL"


class Finding(NamedTuple):
    status: str
    subject: str
    detail: str
    cure: Optional[str] = None

    def __str__(self) -> str:
        line = "{:<4}  {:<12}  {}".format(self.status, self.subject, self.detail)
        return "{}\n{:>18}  {}".format(line, "cure:", self.cure) if self.cure else line
