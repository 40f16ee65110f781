site_name: distlin
site_description: Linear algebra on stacks of matrices too large for memory

theme:
  name: material
  font: false # Otherwise the pages fetch fonts from Google.
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme)"
      toggle: { icon: material/brightness-auto, name: Switch to light }
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/brightness-7, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/brightness-4, name: Follow the system }

extra_css: [site.css]
extra_javascript: [site.js]

nav:
  - Getting started: index.md
  - Tutorial: tutorial.md
  - Your own functions: vectorize.md
  - Fits and derivatives: fits.md
  - Gallery: gallery.md
  - Guides:
      - Windows: windows.md
      - Stores: stores.md
      - Sources and places: reading.md
      - Writing files: export.md
      - xarray: xarray.md
      - Command line: command-line.md
      - Clusters: cluster.md
      - GPUs: gpu.md
      - Failures and accuracy: failures-and-accuracy.md
      - Conventions: conventions.md
      - Performance: performance.md
  - Reference: reference.md
  - Code map: code-map.md

exclude_docs: |
  *.py
  __pycache__/

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: !relative $config_dir
      check_paths: true

plugins:
  - search:
      separator: '[\s\-,:=()\[\]"`]+|\.(?!\d)'
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: true
            separate_signature: true
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false

watch: [distlin, examples]
