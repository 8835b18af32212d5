site_name: vidjax
site_description: Video models in JAX and Flax
site_dir: build/site
use_directory_urls: false  # So that the built site opens from disk too.

theme:
  name: material
  font: false  # The site loads nothing from elsewhere.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css:
  - style.css

nav:
  - Home:
      - index.md
      - Measurements: performance.md
      - citing.md
      - contributing.md
  - Tutorial:
      - tutorial.md
      - notebook.md
  - Guides:
      - guides/fine-tune.md
      - changing-a-model.md
      - guides/cross-validate.md
      - guides/pretrain.md
      - guides/cluster.md
      - trackers.md
  - Models:
      - vivit.md
      - perceiver.md
      - morphmlp.md
      - cvrl.md
  - Reference:
      - reference/commands.md
      - reference/configs.md
      - Python API:
          - reference/python.md
          - reference/data.md
          - reference/training.md
          - reference/models.md
          - reference/layers.md
      - Data:
          - data.md
          - datasets.md
          - tables.md
          - splits.md
          - inputs.md
          - decoding.md
          - buckets.md
      - Training:
          - configs.md
          - checkpoints.md
          - pretrained.md
          - pretrained-video.md
          - recipes.md
          - regression.md
          - accelerators.md
          - scaling.md
      - Results:
          - runs.md
          - results.md
          - features.md
          - export.md
      - Extending:
          - vivit-parts.md
          - architecture.md

exclude_docs: |
  /hooks/

# Under --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - docs/hooks/command_reference.py
  - docs/hooks/config_reference.py
  - docs/hooks/repository_files.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            line_length: 90
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3
