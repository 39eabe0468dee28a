site_name: jrbd
site_description: Rigid-body dynamics in JAX, on compiled kernels
theme:
  name: readthedocs
exclude_docs: "*.py"
validation:
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - speed.md
  - Guide:
      - conventions.md
      - loading.md
      - saving.md
      - kinematics.md
      - derivatives.md
      - plant.md
      - contact.md
      - constraints.md
      - optimal-control.md
      - collision.md
      - inverse-kinematics.md
      - logs.md
      - identification.md
      - viewer.md
      - front-ends.md
      - export.md
      - gpu.md
      - sharding.md
      - migrating.md
  - Background:
      - benchmarks.md
      - architecture.md
  - reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              warnings: false  # One entry may describe several arguments.
            heading_level: 2
            members_order: alphabetical
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
