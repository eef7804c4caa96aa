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
  - trial.md
  - prognostic-model.md
  - from-r.md
  - The model:
      - likelihood.md
      - guard.md
      - origin.md
      - models.md
      - families.md
      - histories.md
      - classes.md
      - variability.md
      - formulas.md
  - Using it:
      - data.md
      - fitting.md
      - effects.md
      - prediction.md
      - predicting-histories.md
      - accuracy.md
      - diagnostics.md
      - plots.md
      - stored-fits.md
  - At scale:
      - scans.md
      - many-fits.md
      - cluster.md
      - backend.md
  - Evidence:
      - evidence.md
      - speed.md
  - Reference:
      - api.md
      - command.md
      - limits.md
      - contributing.md
