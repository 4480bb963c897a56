"""Serial ports that reconnect, and report every fault as a gap."""

import glob
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import serial
from serial.tools import list_ports

from fieldstation.calibration.board_clock import RoundTrips
from fieldstation.device.background import Background
from fieldstation.device.rig import protocol
from fieldstation.device.rig.settings import Port

PING_EVERY_S = 0.25
SILENT_S = 1.5
_BOOT_S = 4.0  # opening the port resets an Arduino
_RETRY_S = 0.25
_LINE_END = re.compile(rb"[\r\n\x03]")


@dataclass(frozen=True)
class Signal:
    """Something heard, on the camera's clock. For a gap, `name` is the port and `detail` the cause."""

    time_s: float
    kind: Literal["input", "release", "output", "tag", "gap"]
    name: str
    detail: str = ""
    end_s: float | None = None  # of a gap; None in the report of its beginning
    board_s: float | None = None


class SerialLink(Background):
    """Reads one port in its own thread, and hands each `Signal` to `heard`. Use it in a `with` block."""

    def __init__(self, port: Port, now_s: Callable[[], float], heard: Callable[[Signal], None]) -> None:
        self.port, self._now_s, self._heard = port, now_s, heard
        self._board = _Board(heard) if port.protocol == "board" else None
        self._serial: serial.Serial | None = None
        self._serial_number: str | None = None
        self._gap: Signal | None = None
        self._alive = False
        self._good_s = self._heard_at = 0.0
        self._writing = threading.Lock()
        super().__init__(self._run, f"port {port.device}")

    @property
    def clock(self) -> RoundTrips | None:
        return self._board.clock if self._board else None

    def pulse(self, output: str, length_ms: int) -> bool:
        """Switch an output on for a while. False if the board is not answering: nothing is sent late."""
        return self._alive and self._send("PULSE", output, length_ms)

    def make_safe(self) -> None:
        if self._board:
            self._send("SAFE")

    def _send(self, *fields: object) -> bool:
        with self._writing, suppress(OSError):  # the reading thread meets the same fault, and reports it
            if self._serial:
                self._serial.write(protocol.framed(*fields))
                return True
        return False

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                device = self._find()
                with serial.Serial(
                    device, self.port.baud, timeout=0.05, write_timeout=0.1, exclusive=True
                ) as line:
                    self._listen(line)
            except (OSError, ValueError) as error:
                self._begin_gap("cable pulled" if self._alive else f"cannot open: {error}")
            self._alive = False
            self._closing.wait(_RETRY_S)

    def _find(self) -> str:
        """By its USB serial number once that is known, since names change and may become another box's."""
        attached = list_ports.comports(include_links=True)
        if self._serial_number:
            same = [
                each.device for each in list_ports.comports() if each.serial_number == self._serial_number
            ]
            if len(same) == 1:
                return same[0]
            if not same:
                raise OSError("the device is not attached")
        names = glob.glob(self.port.device) if re.search(r"[*?]", self.port.device) else [self.port.device]
        if len(names) != 1:
            raise OSError(f"{len(names)} ports match")
        self._serial_number = next((each.serial_number for each in attached if each.device == names[0]), None)
        return names[0]

    def _listen(self, line: serial.Serial) -> None:
        self._serial, self._heard_at, pending = line, time.monotonic(), b""
        try:
            self.make_safe()
            if not self._board:
                self._revive()
            while not self._closing.is_set() and self._keep_in_touch():
                *lines, pending = _LINE_END.split(pending + line.read(max(line.in_waiting, 1)))
                if len(pending) > protocol.MAX_LINE:
                    lines, pending = [*lines, b"\xff"], b""
                for text in filter(bytes.strip, lines):
                    self._take(text)
                if not self._board:
                    self._good_s = self._now_s()
            self.make_safe()
        finally:
            with self._writing:
                self._serial = None

    def _keep_in_touch(self) -> bool:
        """Ping the board. False once it has been silent so long that the port should be reopened."""
        if not self._board:
            return True
        if (token := self._board.ping(self._now_s())) is not None:
            self._send("PING", token)
        silent_s = time.monotonic() - self._heard_at
        if silent_s > (SILENT_S if self._alive else _BOOT_S):
            self._begin_gap("board silent")
            self._alive = False
        return silent_s < _BOOT_S

    def _take(self, text: bytes) -> None:
        now_s = self._now_s()
        try:
            if self._board:
                message = protocol.parse_board(text)
                excused, lost_since_s = self._gap is not None, self._good_s
                self._revive()
                if (cause := self._board.take(message, now_s)) and not excused:
                    self._heard(Signal(lost_since_s, "gap", self.port.device, cause, now_s))
                    self.make_safe()
            elif self.port.protocol == "rfid":
                self._heard(Signal(now_s, "tag", self.port.antenna, protocol.parse_tag(text)))
            else:
                name, on = protocol.parse_text(text)
                self._heard(Signal(now_s, "input" if on else "release", name))
        except protocol.Garbled:
            if self._gap is None:
                self.make_safe()
            self._begin_gap("garbled line")
        if not self._board:  # it may have nothing more to say for hours
            self._revive()

    def _begin_gap(self, cause: str) -> None:
        if self._gap is None:
            self._gap = Signal(self._good_s, "gap", self.port.device, cause)
            self._heard(self._gap)

    def _revive(self) -> None:
        self._alive, self._good_s, self._heard_at = True, self._now_s(), time.monotonic()
        if gap := self._gap:
            self._gap = None
            self._heard(Signal(gap.time_s, "gap", gap.name, gap.detail, self._good_s))


class _Board:
    """The board's line numbers and its clock."""

    def __init__(self, heard: Callable[[Signal], None]) -> None:
        self.clock = RoundTrips()
        self._heard = heard
        self._last: protocol.BoardLine | None = None
        self._board_s = 0.0
        self._pings: dict[int, float] = {}
        self._token, self._pinged_at = 0, 0.0

    def ping(self, now_s: float) -> int | None:
        """The token to send, if a ping is due."""
        if time.monotonic() - self._pinged_at < PING_EVERY_S:
            return None
        self._token, self._pinged_at = (self._token + 1) % 256, time.monotonic()
        self._pings[self._token] = now_s
        return self._token

    def take(self, line: protocol.BoardLine, now_s: float) -> str | None:
        """Pass a line on. Returns the cause if it shows that something was missed."""
        cause = self._follow(line)
        fit = self.clock.fit
        time_s = min(fit.to_camera(self._board_s), now_s) if fit else now_s
        match line.kind, *line.arguments:
            case "PONG", token if int(token) in self._pings:
                self.clock.add(self._board_s, self._pings.pop(int(token)), now_s)
            case "IN", name, level:
                self._heard(
                    Signal(time_s, "input" if level == "1" else "release", name, board_s=self._board_s)
                )
            case "OUT", name, "1":
                self._heard(Signal(time_s, "output", name, board_s=self._board_s))
            case "TAG", antenna, tag:
                self._heard(Signal(time_s, "tag", antenna, tag, board_s=self._board_s))
            case "SAFE", reason:
                return f"board went safe: {reason}"
        return cause

    def _follow(self, line: protocol.BoardLine) -> str | None:
        last, self._last = self._last, line
        # Signed, since the counter wraps after 49 days and a debounced edge is stamped a little in the past.
        half = protocol.MILLIS_WRAP // 2
        elapsed_ms = (line.millis - last.millis + half) % protocol.MILLIS_WRAP - half if last else 0
        if last is None or line.kind == "HELLO" or elapsed_ms < -500:
            self.clock, self._board_s = RoundTrips(), line.millis / 1000
            return "board restarted" if last else None
        self._board_s += elapsed_ms / 1000
        lost = (line.sequence - last.sequence - 1) % protocol.SEQUENCE_WRAP
        return f"{lost} lines lost" if lost else None
