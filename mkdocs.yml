site_name: proxedge
site_description: Learned CT and MRI reconstruction without PyTorch, with calibrated intervals
site_dir: build/manual
copyright: Research software, not a medical device.

nav:
  - Start: index.md
  - Guides:
      - guides/raw-ct.md
      - guides/mri.md
      - guides/commission.md
      - guides/unattended.md
      - guides/export.md
      - guides/python.md
  - Reference:
      - reference/commands.md
      - reference/protocol.md
      - reference/scanners.md
      - reference/scans.md
      - reference/files.md
      - reference/calibration.md
      - reference/models.md
      - reference/reports.md
      - reference/service.md
      - reference/devices.md
      - reference/limits.md
      - reference/python.md
  - Methods:
      - methods/reconstruction.md
      - methods/ct.md
      - methods/mri.md
      - methods/calibration.md
      - methods/quality.md
  - results.md
  - glossary.md
  - development.md

exclude_docs: |
  /hooks/
  /*.md
  !/index.md
  !/results.md
  !/glossary.md
  !/development.md

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site makes no request
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    primary: blue grey

hooks:
  - docs/hooks/offline_search.py
  - docs/hooks/reference.py
  - docs/hooks/repository.py

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify  # the same anchors as GitHub's
        kwds: {case: lower}
