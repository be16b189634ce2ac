"""The progress line, on a real terminal: tmux."""

import re

import pytest
from harness import wait_until
from watch import write_messages


class Terminal:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        sandbox.start(*self.command("-D"))
        wait_until((sandbox.path / "tmux").exists, "tmux")

    @staticmethod
    def command(*arguments):
        return ("tmux", "-S", "tmux", "-f", "/dev/null", *arguments)

    def tmux(self, *arguments):
        return self.sandbox.run(*self.command(*arguments)).stdout

    def run(self, command, columns=100):
        script = f'stty -echo; trap : INT; {command}; echo "exit $?"; read -r line'
        self.tmux("new-session", "-d", "-x", columns, "-y", 40, "sh", "-c", script)

    def wait_for(self, pattern):
        """The lines on the screen, once they match."""
        def screen():
            text = self.tmux("capture-pane", "-p", "-J", "-S", "-")
            return re.search(pattern, text, re.M) and text
        return [line.rstrip() for line in wait_until(screen, pattern).rstrip().splitlines()]


@pytest.fixture
def terminal(sandbox):
    return Terminal(sandbox)


@pytest.mark.asan
def test_the_bar_stays_below_what_commands_print_and_leaves_no_trace(sandbox, terminal):
    write_messages(sandbox, 1000)
    terminal.run("weir run --source in.jsonl --sink 'exec:cat; echo' --concurrency 1 --rate 12/s")
    screen = terminal.wait_for(r"^\[#*\.+\] \d+%  \d\d+ acked  [\d.]+/s  .+ left  .*rate")
    assert "acked" in screen[-1]
    terminal.tmux("send-keys", "C-c")
    *earlier, summary, _ = terminal.wait_for("^exit 0")
    printed = [line for line in earlier if "a second signal" not in line]
    assert printed == [f'{{"n": {n}}}' for n in range(len(printed))]
    assert summary.startswith(f"weir: {len(printed)} acked in")


def test_each_consumer_has_a_line_that_fits_and_ctrl_c_stops_them(sandbox, terminal):
    write_messages(sandbox, 1000)
    sandbox.write("weir.yaml", "source: in.jsonl\nsink: exec:true\nrate: 10/s\n"
                               "consumers: {orders: , 注文: }")
    terminal.run("weir run weir.yaml", columns=40)
    screen = terminal.wait_for(r"^注文 .* ([5-9]|\d\d) acked")
    assert [line.split()[0] for line in screen] == ["orders", "注文"]
    terminal.tmux("send-keys", "C-c")
    screen = terminal.wait_for("^exit 0")
    assert [line for line in screen if not line.startswith("weir: ")] == ["exit 0"]


def test_there_is_no_bar_among_messages_that_go_to_the_terminal(sandbox, terminal):
    write_messages(sandbox, 5)
    terminal.run("weir run --source in.jsonl --rate 8/s | cat")
    *printed, _, _ = terminal.wait_for("^exit 0")
    assert printed == [f'{{"n": {n}}}' for n in range(5)]
