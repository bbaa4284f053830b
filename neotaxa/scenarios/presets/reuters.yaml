description: The 9,446 stories of Reuters-21578 with one topic, by date. Needs --data.
extends: stream
initial_rows: 1500
stage_rows: 800
