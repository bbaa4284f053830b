description: 30,322 TREC Microblog tweets on 269 topics, in their own order. Needs --data.
extends: stream
initial_rows: 3000
stage_rows: 2000
