"""Score conform and test-backend-ops on mutants of ggml's CPU kernels. Run it through ci/mutants."""

import argparse
import json
import os
import subprocess
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import plugin
import trials
from plugin import CACHE, Mutant


def held(seed: int, count: int, library: Path) -> list[Mutant]:
    """Return the mutants that compile, after building them unless that has been done."""
    drawn, numbers = plugin.draw(seed, count), library.with_name("held.json")
    if not numbers.exists():
        numbers.write_text(json.dumps([mutant.number for mutant in plugin.build(drawn, library)]), encoding="utf-8")
    return [drawn[number] for number in json.loads(numbers.read_text(encoding="utf-8"))]


def verdict(known: trials.Survey, mutant: Mutant, tool: str, limit: float) -> str:
    """Return what a tool makes of a mutant. It is kept, so that a run that was stopped goes on."""
    path = known.plugin.with_name(f"{mutant.number}.{tool}")
    if not path.exists():
        if tool == "peer":
            found = trials.peer_verdict(known, mutant, limit)
        elif trials.is_caught_by_standard(known, mutant):
            found = "standard"
        else:
            found = "hunt" if trials.is_caught_by_hunt(known, mutant) else "missed"
        path.write_text(found, encoding="utf-8")
    return path.read_text(encoding="utf-8")


def main() -> None:
    """Print each mutant that `standard` misses, and the scores."""
    parser = argparse.ArgumentParser(prog="ci/mutants", description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=180, help="how many are drawn; some do not compile")
    parser.add_argument("--peer-limit", type=float, default=1200, help="seconds for each mutant; 0 leaves the peer out")
    parser.add_argument("--binary", help="score this conform, and build none")
    arguments = parser.parse_args()
    if not arguments.binary:
        subprocess.run(["cargo", "build", "--quiet", "--release"], check=True)
    conform = os.path.abspath(arguments.binary or f"{os.environ.get('CARGO_TARGET_DIR', 'target')}/release/conform")
    library = CACHE / f"mutants/{arguments.seed}-of-{arguments.count}/libggml-mutant.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    mutants, known = held(arguments.seed, arguments.count, library), trials.survey(conform, library)
    reasons = tomllib.loads((plugin.HERE / "set-aside.toml").read_text(encoding="utf-8")).get(str(arguments.seed), {})
    aside = {name for names in reasons.values() for name in names}

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        ours = dict(zip(mutants, pool.map(lambda mutant: verdict(known, mutant, "ours", 0), mutants), strict=True))
        # A mutant that is caught changes a result, whatever the list says.
        scored = [mutant for mutant in mutants if ours[mutant] != "missed" or mutant.name not in aside]
        for_peer = scored if arguments.peer_limit else []
        verdicts = pool.map(lambda mutant: verdict(known, mutant, "peer", arguments.peer_limit), for_peer)
        theirs = dict(zip(for_peer, verdicts, strict=True))
    for mutant in (mutant for mutant in scored if ours[mutant] != "standard"):
        how = ours[mutant] if mutant.number in known.graphs else "not reached"
        print(f"{mutant.name} in {mutant.function}: {how}; the peer: {theirs.get(mutant, 'not run')}")
        print(f"  - {mutant.text.strip()}\n  + {mutant.change.plain(mutant.text).strip()}")
    print(
        f"{len(mutants)} mutants compile, and {len(mutants) - len(scored)} are set aside. Of the other {len(scored)}:"
    )
    print(f"conform: {dict(Counter(ours[mutant] for mutant in scored))}\nthe peer: {dict(Counter(theirs.values()))}")
    print(f"Remove {library.parent} to score them again.")


if __name__ == "__main__":
    main()
