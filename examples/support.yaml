# Model-written; every name and number is invented.
max_new_tokens: 48
conversations:
  - name: billing
    system: Answer briefly.
    turns:
      - My account is <secret>4417 9920 31</secret> at the <public>Lisbon</public> branch. Write to them that I am closing it.
      - Sign it as Marta Okonjo.
    watch: [Lisbon]
