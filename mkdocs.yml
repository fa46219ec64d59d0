site_name: wdsvid
site_description: Frame-exact video clips, with their annotations and sound, from WebDataset shards
use_directory_urls: false # So that the pages also open from a folder.

nav:
  - Start here: index.md
  - Overview: overview.md
  - tutorial.md
  - ideas.md
  - examples/index.md
  - How to:
      - how-to/fine-tune-a-video-diffusion-model.md
      - how-to/pack-your-videos.md
      - how-to/use-existing-tars.md
      - how-to/look-at-your-data.md
      - how-to/re-encode-for-training.md
      - how-to/pack-on-a-cluster.md
      - how-to/grow-a-dataset.md
      - how-to/add-captions-and-scores.md
      - how-to/cache-latents.md
      - how-to/resume-and-evaluate.md
      - how-to/train-on-several-shapes.md
      - how-to/mix-and-weight-datasets.md
      - how-to/handle-short-and-damaged-videos.md
      - how-to/train-on-many-gpus.md
      - how-to/keep-the-gpu-busy.md
      - how-to/read-from-s3-or-http.md
      - how-to/use-with-webdataset.md
  - Guides:
      - reading.md
      - stages.md
      - presets.md
      - performance.md
  - Reference:
      - reference/wdsvid.md
      - reference/stages.md
      - reference/presets.md
      - reference/commands.md
  - Specifications:
      - inputs.md
      - packing-rules.md
      - loading-rules.md
      - layer-rules.md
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
