site_name: topstat
site_description: Top-quark measurements and fast ensemble tests on pyhf and iminuit
site_dir: build/site
strict: true
exclude_docs: /tools/
not_in_nav: /repository/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight, toc.follow]
  palette: { primary: blue grey, accent: blue }
extra_css: [assets/site.css]
extra:
  generator: false
  # The offline plugin takes a script of this name in place of one from the internet.
  polyfills: [assets/iframe-worker.js]

hooks: [docs/tools/site_hooks.py]
plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            # Types come from the signatures, and tests/manual checks the docstrings' arguments.
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_", "!^model_config$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - admonition
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's rule, so that a link to a heading works in the repository and on the site.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Getting started:
      - index.md
      - getting-started.md
  - Tutorials:
      - tutorials/fit-a-table.md
      - tutorials/test-a-workspace.md
      - tutorials/cross-section.md
      - tutorials/set-a-limit.md
      - tutorials/top-mass.md
      - tutorials/profile-a-systematic.md
      - tutorials/helicity.md
      - tutorials/eft.md
      - tutorials/unfolding.md
      - tutorials/combine.md
      - tutorials/average.md
      - tutorials/paper.md
  - Guides:
      - guides/coming-from.md
      - guides/starting.md
      - guides/events.md
      - guides/workspaces.md
      - guides/datacards.md
      - guides/xml-and-hs3.md
      - guides/converting.md
      - guides/building.md
      - guides/inference.md
      - guides/figures.md
      - guides/tables.md
      - guides/blinding.md
      - guides/large-analyses.md
      - guides/formulas.md
      - guides/parameters.md
      - guides/unfolding.md
      - guides/combining.md
      - guides/classifiers.md
      - guides/b-tagging.md
      - guides/clusters.md
      - guides/extending.md
  - Explanations:
      - explanations/likelihood.md
      - explanations/ensembles.md
      - explanations/systematics.md
      - explanations/unbinned.md
      - explanations/morphing.md
      - explanations/same-events.md
      - explanations/reconstruction.md
      - explanations/methods.md
      - explanations/surface.md
      - explanations/full-event.md
      - explanations/matrix-element.md
      - explanations/in-situ.md
      - explanations/gluon.md
      - explanations/glossary.md
  - Reference:
      - reference/analysis-file.md
      - reference/runs.md
      - reference/command-line.md
      # site_hooks.py adds a page for each section of this one.
      - Python: [reference/python.md]
      - reference/formats.md
      - reference/samples.md
      - reference/benchmarks.md
      - reference/architecture.md
