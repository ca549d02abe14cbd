"""A conversation from Python, after `splitveil up`."""

import sys
from pathlib import Path

from orchestration.home import Home
from user_node.client import Client

home = Home(Path(sys.argv[1] if sys.argv[1:] else ".splitveil"))
with (
    Client(home.user.folder, home.provider.running().address) as client,
    client.conversation(max_new_tokens=24) as chat,
):
    turn = chat.say("Write a greeting for <secret>Marta Okonjo</secret>.")
print("sent:", turn.sent_prompt)
print("reply:", turn.reply)
