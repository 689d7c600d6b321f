site_name: berus
site_description: Reinforcement learning agents, adders and replay for dm_env.
# Links name files, so that site/index.html can be read without a server.
use_directory_urls: false

# It adds index.md (the README), changelog.md, the API reference and the source files that pages link to.
hooks: [docs/site_hook.py]
exclude_docs: |
  /site_hook.py
  __pycache__/
watch: [README.md, CHANGELOG.md, berus, examples]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Experiments:
      - bsuite.md
      - training.md
      - offline.md
      - export.md
      - studies.md
      - tuning.md
      - reports.md
      - runs.md
      - distributed.md
      - multi-agent.md
  - Agents:
      - agents.md
      - own-agent.md
      - generalist.md
      - agents-value.md
      - agents-recurrent.md
      - agents-continuous.md
      - agents-policy.md
  - Components:
      - environments.md
      - own-environments.md
      - shifted.md
      - wrappers.md
      - loops.md
      - adders.md
      - replay.md
      - testing.md
  - About:
      - results.md
      - porting.md
      - architecture.md
      - changelog.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The theme would load its fonts from Google.
  features: [content.code.copy, navigation.footer, navigation.prune]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_", "^__(call|len|getitem)__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
