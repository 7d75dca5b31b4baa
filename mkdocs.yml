site_name: fastgmm
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - model.md
  - migrating.md
  - inputs.md
  - large-data.md
  - default-fit.md
  - choosing-a-model.md
  - wide-data.md
  - many-fits.md
  - using-a-model.md
  - classification-and-outliers.md
  - adaptation.md
  - missing-values-and-labels.md
  - noise-and-errors.md
  - combinations.md
  - examples.md
  - performance.md
  - regressions.md
  - file-format.md
  - architecture.md
  - kernels.md
  - api.md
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
