"""`splitveil compare` trains, plays, evaluates and audits several schemes and settings on one script."""
