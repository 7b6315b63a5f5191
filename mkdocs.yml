site_name: gpudep
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            inherited_members: true
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Manual:
      - manual/first-test.md
      - manual/choosing.md
      - manual/designs.md
      - manual/screens.md
      - manual/command-line.md
      - manual/gpus.md
      - manual/migrating.md
      - manual/limits.md
  - Recipes:
      - recipes/index.md
      - recipes/association.md
      - recipes/markers.md
      - recipes/donors.md
      - recipes/crispr.md
      - recipes/eqtl.md
      - recipes/network.md
      - recipes/selection.md
  - Reference:
      - reference/tests.md
      - reference/results.md
      - reference/screens.md
      - reference/columns.md
      - reference/plots.md
      - reference/files.md
      - reference/other.md
      - reference/commands.md
      - reference/inputs.md
      - reference/formats.md
      - reference/rules.md
  - Measurements:
      - validation.md
      - performance.md
  - Internals:
      - internals/architecture.md
      - internals/dcor.md
      - internals/mgc.md
      - internals/designs.md
      - internals/screens.md
      - internals/gpu.md
