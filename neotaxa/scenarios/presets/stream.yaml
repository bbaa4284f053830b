description: Any labelled data in its own order. A tenth is labelled, and nine stages bring the rest.
protocol: stream
initial_rows: 0.1
stage_rows: 0.1  # Or stage_by: day, week or month.
