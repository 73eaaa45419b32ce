"""A minimal Marionette client. Playwright cannot open a context in a stock Firefox ESR."""

import json
import socket
from contextlib import contextmanager

from tests.review_typing import WAIT_MILLISECONDS
from tests.servers import Process, build_clean_environment, find_free_port

KEY_CODES = {"Enter": "\ue006", "Shift": "\ue008", "ArrowUp": "\ue013", "ArrowDown": "\ue015"}
OFFLINE_PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0}


class Firefox:
    """Elements are given by XPath, and each look-up waits until its element exists."""

    def __init__(self, stream):
        self._stream = stream
        self._read_message()  # the greeting
        self.send_command("NewSession")
        self.send_command("SetTimeouts", implicit=WAIT_MILLISECONDS)

    def send_command(self, name, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{name}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read_message()
        assert not error, error
        return result and result.get("value")

    def find_element(self, xpath):
        (element_id,) = self.send_command("FindElement", using="xpath", value=xpath).values()
        return element_id

    def click_element(self, xpath):
        self.send_command("ElementClick", id=self.find_element(xpath))

    def fill_input(self, xpath, text):
        self.send_command("ElementSendKeys", id=self.find_element(xpath), text=text)

    def press_keys(self, keys, interval_seconds):
        actions = []
        for key in keys:
            codes = [KEY_CODES.get(part, part) for part in key.split("+")]
            actions += [{"type": "keyDown", "value": code} for code in codes]
            actions += [{"type": "keyUp", "value": code} for code in reversed(codes)]
            actions.append({"type": "pause", "duration": round(1000 * interval_seconds)})
        self.send_command("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def _read_message(self):
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        return json.loads(self._stream.read(int(length)))


@contextmanager
def open_firefox(program, directory):
    port, profile = find_free_port(), directory / "profile"
    profile.mkdir()
    preferences = OFFLINE_PREFERENCES | {"marionette.port": port}
    (profile / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items())
    )
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile, "--window-size=1280,800"]
    process = Process(
        command, directory / "firefox.log", port, env=build_clean_environment() | {"HOME": str(directory)}
    )
    try:
        with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rwb") as stream:
            yield Firefox(stream)
    finally:
        process.kill()
