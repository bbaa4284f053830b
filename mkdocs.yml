site_name: neotaxa
site_description: Find new classes in unlabelled data, and keep the old ones.
site_dir: build/site
hooks: [scripts/docs_hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Glossary: glossary.md
  - Your own data:
      - Live models: live.md
      - Checking and correcting: correcting.md
      - In Python: python.md
      - Review page and API: serve.md
      - Embedding: embedding.md
      - Other libraries: integrations.md
  - Research:
      - Engine: engine.md
      - Scenarios: scenarios.md
      - Streams: streams.md
      - Comparing: compare.md
      - Metrics: metrics.md
      - Strategies: strategies.md
      - Discoverers: discoverers.md
      - Classifiers: classifiers.md
      - Training: training.md
  - Methods:
      - Scout: scout.md
      - Sieve: sieve.md
      - Mixture: mixture.md
      - Shift and alarms: shift.md
      - Happy: happy.md
      - TPOBGE: tpobge.md
      - SoC: soc.md
      - PGL: pgl.md
      - NSCL: nscl.md
  - Figures:
      - Results: results.md
      - Claims: claims.md
      - Speed: speed.md
  - Reference:
      - API: api.md
      - Files: files.md
      - Architecture: architecture.md
