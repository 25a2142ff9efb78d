"""A user at a terminal, who answers an agent's questions."""

import re
import shlex
import time

from lab import USER

PATIENCE_S, CALM_S = 60, 3
ENDED = "exit status"


class Terminal:
    """tmux draws the screen. `seen` has every screen that was looked at."""

    def __init__(self, box, command, **options):
        self.box, self.seen = box, []
        self.tmux = ["tmux", "-S", box.dir / "tmux", "-f", "/dev/null"]
        line = f"{shlex.join(command)}; echo {ENDED} $?; read line"
        box.run([*self.tmux, "new", "-dx140", "-y60", line], user=USER, check=True, **options)
        box.cleanup.callback(box.run, [*self.tmux, "kill-server"], user=USER)

    def screen(self):
        text = self.box.run([*self.tmux, "capture-pane", "-pJS-"], user=USER, check=True).stdout
        text = re.sub(r" *\n\s*\n", "\n", text)
        if text not in self.seen:
            self.seen.append(text)
        return text

    def press(self, *keys):
        for key in keys:
            self.box.run([*self.tmux, "send-keys", key], user=USER, check=True)
            time.sleep(0.4)

    def wait(self, wanted, answers=None, prompt=None):
        """Until the screen has matched for a while. `answers` has the keys for each question.

        What stands before the last `prompt` is old, and asks nothing.
        """
        deadline, calm_s = time.monotonic() + PATIENCE_S, 0
        while calm_s < CALM_S:
            time.sleep(1)
            screen = self.screen()
            calm_s = calm_s + 1 if re.search(wanted, screen) else 0
            assert calm_s or (time.monotonic() < deadline and ENDED not in screen), screen
            latest = re.split(prompt, screen)[-1] if prompt else screen
            for question, keys in (answers or {}).items():
                if re.search(question, latest):
                    self.press(*keys)
                    calm_s = 0
                    break
        return screen
