"""Compare a scheme at two settings with plain, from Python."""

import splitveil_client

results = splitveil_client.compare("examples/support.yaml", {"noise": {"scale": [1, 4]}, "plain": {}})
for point in results.points:
    if read := point.row("prompt_tokens"):
        print(f"{point.label}: {read.value:.0%} read, between {read.low:.0%} and {read.high:.0%}")
print(results.problems or f"The report is in {results.folder}")
