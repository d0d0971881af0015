site_name: FilterFM in JAX
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
hooks: [docs/site.py]
exclude_docs: |
  /site.py
  /notebooks/*.py
  /pictures/*.py
  __pycache__/
not_in_nav: /paper/
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Guides:
      - gaps.md
      - spikes.md
      - noise.md
      - tracking.md
      - gps.md
      - fleets.md
      - health.md
      - learning.md
      - examples/README.md
  - Look-up:
      - The command: command.md
      - files.md
      - api.md
      - reference.md
      - native.md
      - Light Python: ports/python/README.md
      - JavaScript: ports/js/README.md
      - Arduino: ports/arduino/README.md
      - formats.md
      - CHANGELOG.md
  - Understand it:
      - how-it-works.md
      - results.md
      - Model card: model-card.md
      - data.md
      - architecture.md
  - The paper:
      - paper-model.md
      - paper-training.md
      - paper.md
      - experiments.md
      - training.md
      - gpu.md
