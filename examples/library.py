"""A conversation from Python, after `splitveil up`."""

import splitveil_client

with splitveil_client.connect() as client, client.conversation(max_new_tokens=24) as chat:
    turn = chat.say("Write a greeting for <secret>Marta Okonjo</secret>.")
print("sent:", turn.sent_prompt)
print("reply:", turn.reply)
print("warnings:", turn.warnings)
