site_name: fastgmm
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start:
      - Install: index.md
      - walk-through.md
      - migrating.md
  - Fit a model:
      - inputs.md
      - default-fit.md
      - choosing-a-model.md
      - missing-values.md
      - labels.md
      - outliers.md
      - measurement-errors.md
      - large-data.md
      - wide-data.md
      - gpu.md
  - Use it:
      - using-a-model.md
      - many-fits.md
      - adaptation.md
      - deployment.md
      - examples.md
  - Reference:
      - combinations.md
      - api.md
      - performance.md
      - model.md
      - file-format.md
  - Contribute:
      - architecture.md
      - kernels.md
      - regressions.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_source: false
