site_name: jointsurv
site_description: Joint models of longitudinal markers and competing risks, exact under delayed entry
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - from-r.md
  - Prepare data:
      - data.md
      - files.md
  - State a model:
      - models.md
      - formulas.md
      - families.md
      - histories.md
      - classes.md
      - variability.md
  - Allow for late entry:
      - likelihood.md
      - guard.md
      - origin.md
  - Fit and check:
      - fitting.md
      - diagnostics.md
      - stored-fits.md
  - Report and predict:
      - effects.md
      - prediction.md
      - accuracy.md
  - Work at scale:
      - scans.md
      - many-fits.md
      - cluster.md
      - backend.md
  - Measurements:
      - evidence.md
      - speed.md
  - Reference:
      - command.md
      - api.md
      - limits.md
      - contributing.md
