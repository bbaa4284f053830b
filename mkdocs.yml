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
  - Start:
      - Tutorial: start/tutorial.md
      - Glossary: start/glossary.md
  - Guides:
      - Live models: guides/live.md
      - Checking and correcting: guides/correcting.md
      - Review page and API: guides/serving.md
      - Embedding: guides/embedding.md
      - Engine: guides/engine.md
      - Training the encoder: guides/training.md
      - Experiments: guides/experiments.md
      - Plug-ins: guides/plugins.md
      - Other libraries: guides/integrations.md
  - Methods:
      - Built-in components: methods/components.md
      - Sieve: methods/sieve.md
      - Mixture: methods/mixture.md
      - Shift and alarms: methods/shift.md
      - Happy: methods/happy.md
      - TPOBGE: methods/tpobge.md
      - SoC: methods/soc.md
      - PGL: methods/pgl.md
      - NSCL: methods/nscl.md
      - VB-CGCD: methods/vbcgcd.md
  - Reference:
      - Results: reference/results.md
      - Speed: reference/speed.md
      - Benchmarks: reference/benchmarks.md
      - Scenarios: reference/scenarios.md
      - Metrics: reference/metrics.md
      - Files: reference/files.md
      - API: reference/api.md
      - Architecture: architecture.md
      - Changelog: CHANGELOG.md
