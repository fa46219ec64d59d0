site_name: wdsvid
site_description: Frame-exact video clips, with their annotations and sound, from WebDataset shards
use_directory_urls: false # So that the pages also open from a folder.

nav:
  - Overview: overview.md
  - Packing:
      - inputs.md
      - packing.md
      - layers.md
      - looking.md
  - Training:
      - reading.md
      - stages.md
      - presets.md
      - loader.md
      - distributed.md
      - webdataset.md
      - storage.md
      - performance.md
  - Reference:
      - reference/wdsvid.md
      - reference/stages.md
      - reference/presets.md
      - reference/commands.md
  - Specifications:
      - format.md
      - order.md
  - changelog.md
  - development.md

not_in_nav: /examples/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # They would come from another host.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections

hooks:
  - tools/docs_hooks.py

watch:
  - wdsvid
  - README.md
  - CHANGELOG.md

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_", "!^of$"] # Video.of is for wdsvid's own use.
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
