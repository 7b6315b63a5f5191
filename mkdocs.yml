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
