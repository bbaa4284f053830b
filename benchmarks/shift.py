"""Scout on PACS, following the shift and not. Makes the first table of docs/shift.md."""

from harness import Harness, mean, spread

DOMAINS = ("photo", "art_painting", "cartoon", "sketch")

if __name__ == "__main__":
    harness, rows = Harness(__doc__), []
    for preset in ("pacs", "pacs-gradual"):
        for label, strategy, settings in (
            ("`scout`", "scout", {}),
            ("`follow_shift=false`", "scout", {"follow_shift": False}),
            ("`supervised`", "supervised", {}),
        ):
            runs = harness.summaries(harness.scenario(preset), strategy, False, **settings)
            last = [run.stages[-1] for run in runs]
            by_domain = [mean(stage.per_domain[each] for stage in last) for each in DOMAINS]
            found = mean(stage.classes_found for stage in last)
            rows += [[f"`{preset}`", label, spread(s.all for s in last), *by_domain, found]]
    columns = ["Preset", "Strategy", "final All", *DOMAINS, "classes, of 7"]
    harness.publish("shift.md", "pacs", columns, rows)
